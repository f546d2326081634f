# Puts stillme in front of an application: envoy -c envoy.yaml
# Replace DECIDE_KEY and INGEST_KEY with API keys of those scopes, and add your TLS settings.
static_resources:
  listeners:
    - address:
        socket_address: { address: 127.0.0.1, port_value: 8080 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: application
                # Without these, /static/../payments would pass unchecked.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: REJECT_REQUEST
                http_filters:
                  - name: stillme
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      failure_mode_allow: false
                      status_on_error: { code: ServiceUnavailable }
                      grpc_service:
                        envoy_grpc: { cluster_name: stillme_grpc }
                        timeout: 5s
                        initial_metadata:
                          - { key: x-stillme-key, value: "DECIDE_KEY" }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: application
                      domains: ["*"]
                      routes:
                        # Checked assets would count as requests without behaviour.
                        - match: { prefix: /static/ }
                          route: { cluster: application }
                          typed_per_filter_config: &unchecked
                            stillme:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              disabled: true
                        - match: { prefix: /auth/ }
                          route: { cluster: application }
                          typed_per_filter_config: *unchecked
                        # What the collector needs, on the application's own origin.
                        - match: { path: /stillme/collector.js }
                          route: { cluster: stillme_http, prefix_rewrite: /v1/collector.js }
                          typed_per_filter_config: *unchecked
                        - match: { path: /stillme/events }
                          route: { cluster: stillme_http, prefix_rewrite: /v1/events }
                          typed_per_filter_config: *unchecked
                        - match: { path: /stillme/token }
                          route: { cluster: stillme_http, prefix_rewrite: /v1/browser-token }
                          request_headers_to_add:
                            - header: { key: x-stillme-key, value: "INGEST_KEY" }
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
                          typed_per_filter_config: *unchecked
                        - match: { prefix: /payments }
                          route: { cluster: application }
                          typed_per_filter_config:
                            stillme:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthzPerRoute
                              check_settings:
                                context_extensions: { min_score: "0.6", fresh_seconds: "60" }
                        - match: { prefix: / }
                          route: { cluster: application }
  clusters:
    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 3000 } } }
    - name: stillme_http
      load_assignment:
        cluster_name: stillme_http
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
    - name: stillme_grpc
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: stillme_grpc
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 50051 } } }
