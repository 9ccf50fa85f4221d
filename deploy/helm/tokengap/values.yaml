# The LLM server, such as http://vllm:8000. Required.
upstream: ""

# No image is published. Build the Dockerfile, push it to your registry, and name it here.
image:
  repository: localhost/tokengap
  tag: ""  # by default, the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # the names of Secrets

replicas: 2

# Any other setting of `tokengap serve`, by its key in the config file.
settings:
  log: "-"
  # Name your models, so that the replicas agree on labels.
  # model: [llama-3.1-8b]
  # tbt_p99_budget: 150ms
  # workers: 2

# Budgets of single models, under the config file's keys. A name may be a glob, and the first that fits is used.
models: []
  # - {name: "voice-*", max_gap_budget: 150ms, good_objective: 0.99}
  # - {name: batch, ttft_p50_budget: 5s, ttft_p99_budget: 10s}

# Each tag's name, and the header that gives its value.
tags: {}
  # team: request:X-Team
  # key: request:Authorization

# A Secret with the key that hashes credentials in tags. Without one, each pod hashes them differently.
tagKey:
  secretName: ""
  key: key

# A canary is a test request that shows whether the ingress buffers. The proxy sends it and answers it itself,
# so it uses no GPU.
canary:
  urls: []  # the public URLs that clients use, such as https://llm.example.com/v1
  every: 1m
  # A Secret with any random token. It is required if `urls` is set.
  token:
    secretName: ""
    key: token

# The pod's grace period is the sum of these, and 10 seconds to write the last records.
drain:
  # Keep accepting while load balancers learn that the pod is leaving.
  delaySeconds: 10
  # Then let running streams finish. Make it longer than your longest response.
  timeoutSeconds: 300

# A Secret with a token for the admin page and API. /metrics and the probes stay open.
adminToken:
  secretName: ""
  key: token

# The Service for clients. It never exposes the admin port, which has a headless Service of its own.
service:
  type: ClusterIP
  port: 8470
  annotations: {}

# Set no CPU limit: a throttled proxy stalls every stream that it carries. Request up to a core per worker.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # A percentage of the CPU request. A new replica takes only new connections, so scale early.
  targetCPUUtilization: 60

# Lets anyone reach the proxy, and only these NetworkPolicy peers reach the admin port.
networkPolicy:
  enabled: false
  adminFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# These two need Prometheus Operator. Give them the labels that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}
  # If true, install only a small set of alerts to start with. One incident raises only one of them.
  essential: false
  # Where people who are paged can read the runbook. Until you host a copy, this is its path in the source.
  runbookUrl: docs/runbook.md
  alertLabels: {}
  disabledAlerts: []

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

extraEnv: []  # such as TOKENGAP_CANARY_HEADER or TOKENGAP_UPSTREAM_PROXY, from a Secret
extraVolumes: []  # such as the Secret that holds settings.tls_cert, .upstream_ca or .upstream_cert
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
