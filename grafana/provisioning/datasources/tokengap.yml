# Grafana fills in two variables from its environment. $$ is a literal $.
#   TOKENGAP_PROMETHEUS_URL   Prometheus, as Grafana reaches it
#   TOKENGAP_ADMIN_URL        the proxy's admin port, as a browser reaches it
apiVersion: 1

datasources:
  - name: tokengap Prometheus
    uid: tokengap-prometheus
    orgId: 1
    type: prometheus
    access: proxy
    url: ${TOKENGAP_PROMETHEUS_URL}
    jsonData:
      httpMethod: POST
      # Your scrape interval: $__rate_interval is derived from it.
      timeInterval: 15s
      exemplarTraceIdDestinations:
        - name: id
          urlDisplayLabel: Open this stream
          url: ${TOKENGAP_ADMIN_URL}/#/streams/$${__value.raw}
        # Only the replica that relayed a stream remembers it.
        - name: id
          urlDisplayLabel: Open it at the replica's own address
          url: http://$${__data.fields.instance}/#/streams/$${__value.raw}
