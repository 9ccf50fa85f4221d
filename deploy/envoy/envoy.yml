# Envoy in front of tokengap: envoy -c deploy/envoy/envoy.yml
# The commented settings are those that differ from Envoy's defaults, or that a mesh often changes.
static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: llm
                # Without this, a WebSocket is refused.
                upgrade_configs: [{upgrade_type: websocket}]
                route_config:
                  virtual_hosts:
                    - name: llm
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route:
                            cluster: tokengap
                            # The default cuts every answer at 15 s, even while it flows. 0s is no limit.
                            timeout: 0s
                            # The default is 5 minutes. This outlasts tokengap's --first-byte-timeout, so that
                            # tokengap ends a request that hangs, and records why.
                            idle_timeout: 660s
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: tokengap
      type: STRICT_DNS
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Use HTTP/1.1, whatever the client uses. tokengap does not accept HTTP/2.
          explicit_http_config: {http_protocol_options: {}}
          # The default is an hour. Envoy must close an idle connection before tokengap's --idle-timeout does.
          common_http_protocol_options: {idle_timeout: 600s}
      load_assignment:
        cluster_name: tokengap
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8470}
