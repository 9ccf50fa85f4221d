global:
  scrape_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # The rules look for a job with "tokengap" in its name.
  - job_name: tokengap
    static_configs:
      - targets: ["proxy:9470"]
