apiVersion: 1

providers:
  - name: tokengap
    orgId: 1
    folder: tokengap
    type: file
    options:
      # Mount or copy grafana/dashboards here.
      path: /etc/grafana/dashboards/tokengap
