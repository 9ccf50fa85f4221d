# The whole chain on one machine: docker compose -f deploy/compose/compose.yml up --build
# Every port is published on localhost only, and Grafana asks for no login. It is for trying things out.
name: tokengap

x-tokengap: &tokengap
  # Each service builds the image, from one cache, so Docker never pulls another image named tokengap.
  build: ../..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  simulator:
    <<: *tokengap
    command: [simulate, --listen, ":8471"]
    healthcheck: {disable: true}  # the image's check is for the proxy

  proxy:
    <<: *tokengap
    environment:
      TOKENGAP_UPSTREAM: http://simulator:8471
      TOKENGAP_LOG: "-"
      TOKENGAP_DRAIN_TIMEOUT: 20s
      TOKENGAP_CONFIG: /etc/tokengap/tokengap.toml
      # Set CANARY_URL to your ingress, if you put one in front, and choose secrets of your own.
      TOKENGAP_CANARY_URL: ${CANARY_URL:-http://proxy:8470}
      TOKENGAP_CANARY_TOKEN: ${CANARY_TOKEN:-only-for-trying-out}
      TOKENGAP_TAG_KEY: ${TAG_KEY:-only-for-trying-out}
    volumes: ["./tokengap.toml:/etc/tokengap/tokengap.toml:ro"]
    stop_grace_period: 30s
    ports: ["127.0.0.1:8470:8470", "127.0.0.1:9470:9470"]
    depends_on: [simulator]

  traffic:
    <<: *tokengap
    entrypoint: [python3, /traffic.py]
    # A model's name, then the simulator's settings for it.
    command:
      - http://proxy:8470
      - healthy:tokens=100
      - stalling:tokens=50&stall=1.5s
      - buffered:tokens=60&burst=all
      - batch:tokens=20&ttft=2.5s
    volumes: ["./traffic.py:/traffic.py:ro"]
    init: true
    healthcheck: {disable: true}
    depends_on:
      proxy: {condition: service_healthy}

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    command: [--config.file=/etc/prometheus/prometheus.yml, --enable-feature=exemplar-storage]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: ${ALERTMANAGER_IMAGE:-prom/alertmanager:v0.28.1}
    volumes: ["./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.2.0}
    environment:
      TOKENGAP_PROMETHEUS_URL: http://prometheus:9090
      TOKENGAP_ADMIN_URL: http://localhost:9470
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tokengap/tokengap.json
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/etc/grafana/dashboards/tokengap:ro
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]
