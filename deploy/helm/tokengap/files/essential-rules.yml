# Written by `tokengap rules`. To change a number, run it with --thresholds FILE.
groups:
- name: "tokengap"
  interval: "30s"
  rules:
  - alert: "TokengapGoodputLow"
    expr: |-
      (
        (
          round(
            1 - sum by (job, model) (
              max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
              unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 5m)
              or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
              or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
              ), "result", "timeout", "", "")
            )
            / sum by (job, model) (
              max_over_time(tokengap_answers_total{job="__RELEASE__"}[5m])
              unless max_over_time(tokengap_answers_total{job="__RELEASE__"}[1h] offset 5m)
              or increase(tokengap_answers_total{job="__RELEASE__"}[5m])
              or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job="__RELEASE__", result="none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result="none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job="__RELEASE__", result="none"}[5m])
              ), "result", "timeout", "", "")
            ),
            1e-6
          ) < max by (job, model) (tokengap_good_objective_ratio{job="__RELEASE__"})
          and
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
            unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 5m)
            or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
            or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
            ), "result", "timeout", "", "")
          ) >= 5
        )
        * on (job, model) group_right ()
        (
          sgn(
            (sum by (job, model, result) (
              max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
              unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 5m)
              or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
              or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
              ), "result", "timeout", "", "")
            ))
            >= on (job, model) group_left ()
            (0.75 * max by (job, model) (
              sum by (job, model, result) (
                max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
                unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 5m)
                or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[5m])
                or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
                or label_replace(sum without (result) (
                  max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
                  unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 5m)
                  or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[5m])
                ), "result", "timeout", "", "")
              )
            ) > 0)
          )
        )
        or on (job, model)
        (
          (
            sum by (job, model) (
              max_over_time(tokengap_answers_total{job="__RELEASE__", result="good"}[1h])
              unless max_over_time(tokengap_answers_total{job="__RELEASE__", result="good"}[1h] offset 1h)
              or increase(tokengap_answers_total{job="__RELEASE__", result="good"}[1h])
            ) == 0
          ) < max by (job, model) (tokengap_good_objective_ratio{job="__RELEASE__"})
          and
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h])
            unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 1h)
            or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h])
            or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h])
              unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 1h)
              or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h])
            ), "result", "timeout", "", "")
          ) >= 5
        )
        * on (job, model) group_right ()
        (
          sgn(
            (sum by (job, model, result) (
              max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h])
              unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 1h)
              or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h])
              or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h])
                unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 1h)
                or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h])
              ), "result", "timeout", "", "")
            ))
            >= on (job, model) group_left ()
            (0.75 * max by (job, model) (
              sum by (job, model, result) (
                max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h])
                unless max_over_time(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h] offset 1h)
                or increase(tokengap_answers_total{job="__RELEASE__", result!="good"}[1h])
                or label_replace(tokengap_hanging_requests{job="__RELEASE__"}, "result", "hanging", "", "")
                or label_replace(sum without (result) (
                  max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h])
                  unless max_over_time(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h] offset 1h)
                  or increase(tokengap_timeouts_total{job="__RELEASE__", result=~"good|none"}[1h])
                ), "result", "timeout", "", "")
              )
            ) > 0)
          )
        )
      )
      * on (job, model) group_left (ttft_p99_budget, max_gap_budget, tpot_budget)
      (
        topk by (job, model) (1, tokengap_model_budget_info{job="__RELEASE__"})
        or on (job, model) group by (job, model) (tokengap_good_objective_ratio{job="__RELEASE__"})
      )
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "Only {{ $value | humanizePercentage }} of requests for {{ $labels.model }} are served well. Main harm: {{ $labels.result }}.{{ if eq $labels.result \"slow_start\" \"abandoned\" \"hanging\" }}{{ with $labels.ttft_p99_budget }} The budget for the first token is {{ . }}.{{ end }}{{ end }}{{ if eq $labels.result \"stalled\" \"abandoned\" \"hanging\" }}{{ with $labels.max_gap_budget }} The budget for the longest gap in a stream is {{ . }}.{{ end }}{{ end }}{{ if eq $labels.result \"slow\" }}{{ with $labels.tpot_budget }} The budget for the time per token is {{ . }}.{{ end }}{{ end }}"
      runbook_url: "__RUNBOOK_URL__#tokengapgoodputlow"
  - alert: "TokengapRequestsDenied"
    expr: |-
      (
        (
          clamp_max((
            (
              sum by (job, model) (
                max_over_time(tokengap_responses_total{job="__RELEASE__", model!="other", api!="other", code=~"4..", code!="429"}[5m])
                unless max_over_time(tokengap_responses_total{job="__RELEASE__", model!="other", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
                or increase(tokengap_responses_total{job="__RELEASE__", model!="other", api!="other", code=~"4..", code!="429"}[5m])
              ) > 0
              or
              sum by (job, model) (
                max_over_time(tokengap_denied_total{job="__RELEASE__", model!="other"}[5m])
                unless max_over_time(tokengap_denied_total{job="__RELEASE__", model!="other"}[1h] offset 5m)
                or increase(tokengap_denied_total{job="__RELEASE__", model!="other"}[5m])
              )
            ) >= 5
            or
            sum by (job, model) (increase(tokengap_requests_total{job="__RELEASE__", model!="other", api!="other", outcome="upstream_error"}[5m])) >= 5
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
          ), 1) >= 0.9
          unless
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_answers_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_answers_total{job="__RELEASE__"}[5m])
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
          ) > 0.1
        )
        or
        (
          clamp_max((
            (
              sum by (job, model) (
                max_over_time(tokengap_responses_total{job="__RELEASE__", model!="other", api!="other", code=~"4..", code!="429"}[2m])
                unless max_over_time(tokengap_responses_total{job="__RELEASE__", model!="other", api!="other", code=~"4..", code!="429"}[1h] offset 2m)
                or increase(tokengap_responses_total{job="__RELEASE__", model!="other", api!="other", code=~"4..", code!="429"}[2m])
              ) > 0
              or
              sum by (job, model) (
                max_over_time(tokengap_denied_total{job="__RELEASE__", model!="other"}[2m])
                unless max_over_time(tokengap_denied_total{job="__RELEASE__", model!="other"}[1h] offset 2m)
                or increase(tokengap_denied_total{job="__RELEASE__", model!="other"}[2m])
              )
            ) >= 10
            or
            sum by (job, model) (increase(tokengap_requests_total{job="__RELEASE__", model!="other", api!="other", outcome="upstream_error"}[2m])) >= 10
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[2m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 2m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[2m])
          ), 1) >= 0.9
          unless
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job="__RELEASE__"}[2m])
            unless max_over_time(tokengap_answers_total{job="__RELEASE__"}[1h] offset 2m)
            or increase(tokengap_answers_total{job="__RELEASE__"}[2m])
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[2m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 2m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[2m])
          ) > 0.1
        )
        or
        (
          clamp_max((
            (
              sum by (job, model) (
                max_over_time(tokengap_responses_total{job="__RELEASE__", model="other", api!="other", code=~"4..", code!="429"}[5m])
                unless max_over_time(tokengap_responses_total{job="__RELEASE__", model="other", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
                or increase(tokengap_responses_total{job="__RELEASE__", model="other", api!="other", code=~"4..", code!="429"}[5m])
              ) > 0
              or
              sum by (job, model) (
                max_over_time(tokengap_denied_total{job="__RELEASE__", model="other"}[5m])
                unless max_over_time(tokengap_denied_total{job="__RELEASE__", model="other"}[1h] offset 5m)
                or increase(tokengap_denied_total{job="__RELEASE__", model="other"}[5m])
              )
            ) >= 20
            or
            sum by (job, model) (increase(tokengap_requests_total{job="__RELEASE__", model="other", api!="other", outcome="upstream_error"}[5m])) >= 20
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
          ), 1) >= 0.9
          unless
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_answers_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_answers_total{job="__RELEASE__"}[5m])
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
          ) > 0.1
          and
          (
            sum by (job, model) (
              max_over_time(tokengap_responses_total{job="__RELEASE__", model="other", api!="other", code=~"4..", code!="429"}[5m])
              unless max_over_time(tokengap_responses_total{job="__RELEASE__", model="other", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
              or increase(tokengap_responses_total{job="__RELEASE__", model="other", api!="other", code=~"4..", code!="429"}[5m])
            ) > 0
            or
            sum by (job, model) (
              max_over_time(tokengap_denied_total{job="__RELEASE__", model="other"}[5m])
              unless max_over_time(tokengap_denied_total{job="__RELEASE__", model="other"}[1h] offset 5m)
              or increase(tokengap_denied_total{job="__RELEASE__", model="other"}[5m])
            )
          )
          / on (job) group_left () sum by (job) (
            max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
            unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
            or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
          ) >= 0.1
        )
      )
      unless on (job, model) (
        sum by (job, model) (increase(tokengap_answers_total{job="__RELEASE__", result="good"}[2m])) > 1
        and on (job) (
          sum by (job, tag, value) (increase(tokengap_tag_client_errors_total{job="__RELEASE__"}[2m])) > on (job, tag) group_left () 0.9 * sum by (job, tag) (increase(tokengap_tag_client_errors_total{job="__RELEASE__"}[2m]))
          and
          sum by (job, tag, value) (increase(tokengap_tag_asked_total{job="__RELEASE__"}[2m])) < on (job, tag) group_left () sum by (job, tag) (increase(tokengap_tag_asked_total{job="__RELEASE__"}[2m]))
        )
      )
      or on (job)
      label_replace(
        clamp_max((
          (
            sum by (job) (
              max_over_time(tokengap_responses_total{job="__RELEASE__", api!="other", code=~"4..", code!="429"}[5m])
              unless max_over_time(tokengap_responses_total{job="__RELEASE__", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
              or increase(tokengap_responses_total{job="__RELEASE__", api!="other", code=~"4..", code!="429"}[5m])
            ) > 0
            or
            sum by (job) (
              max_over_time(tokengap_denied_total{job="__RELEASE__"}[5m])
              unless max_over_time(tokengap_denied_total{job="__RELEASE__"}[1h] offset 5m)
              or increase(tokengap_denied_total{job="__RELEASE__"}[5m])
            )
          ) >= 5
          or
          sum by (job) (increase(tokengap_requests_total{job="__RELEASE__", api!="other", outcome="upstream_error"}[5m])) >= 5
        )
        / sum by (job) (
          max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
          unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
          or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
        ), 1) >= 0.9
        unless
        sum by (job) (
          max_over_time(tokengap_answers_total{job="__RELEASE__"}[5m])
          unless max_over_time(tokengap_answers_total{job="__RELEASE__"}[1h] offset 5m)
          or increase(tokengap_answers_total{job="__RELEASE__"}[5m])
        )
        / sum by (job) (
          max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
          unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
          or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
        ) > 0.1,
        "model", "all", "", ""
      )
      unless on (job) (
        sum by (job) (increase(tokengap_answers_total{job="__RELEASE__", result="good"}[2m])) > 1
        and on (job) (
          sum by (job, tag, value) (increase(tokengap_tag_client_errors_total{job="__RELEASE__"}[2m])) > on (job, tag) group_left () 0.9 * sum by (job, tag) (increase(tokengap_tag_client_errors_total{job="__RELEASE__"}[2m]))
          and
          sum by (job, tag, value) (increase(tokengap_tag_asked_total{job="__RELEASE__"}[2m])) < on (job, tag) group_left () sum by (job, tag) (increase(tokengap_tag_asked_total{job="__RELEASE__"}[2m]))
        )
      )
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} are denied with a 4xx. Look for an expired API key, a model that was removed, or AWS signing of the Host header."
      runbook_url: "__RUNBOOK_URL__#tokengaprequestsdenied"
  - alert: "TokengapProtocolRefused"
    expr: |-
      sum by (job, protocol) (
        max_over_time(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])
        unless max_over_time(tokengap_refused_protocols_total{job="__RELEASE__"}[1h] offset 5m)
        or increase(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])
      ) >= 5
      and
      sum by (job, protocol) (
        max_over_time(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])
        unless max_over_time(tokengap_refused_protocols_total{job="__RELEASE__"}[1h] offset 5m)
        or increase(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])
      )
      / (
        sum by (job, protocol) (
          max_over_time(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])
          unless max_over_time(tokengap_refused_protocols_total{job="__RELEASE__"}[1h] offset 5m)
          or increase(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])
        )
        + on (job) group_left ()
        sum by (job) (
          max_over_time(tokengap_asked_total{job="__RELEASE__"}[5m])
          unless max_over_time(tokengap_asked_total{job="__RELEASE__"}[1h] offset 5m)
          or increase(tokengap_asked_total{job="__RELEASE__"}[5m])
        )
      ) >= 0.1
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $labels.job }} refused {{ $value | printf \"%.0f\" }} connections that used the wrong protocol ({{ $labels.protocol }}). Check the mesh or load balancer in front of the proxy."
      runbook_url: "__RUNBOOK_URL__#tokengapprotocolrefused"
  - alert: "TokengapPathBuffered"
    expr: |-
      max by (job, url) (tokengap_path_buffered{job="__RELEASE__"}) == 1
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "A hop between the proxy and {{ $labels.url }} buffers answers. For nginx, try `proxy_buffering off`. For HAProxy, try `option http-no-delay`. For Caddy, remove `encode` from this route, or try Caddy 2.11.2 or later. For Traefik, remove the `buffering` middleware from this route. For Envoy, remove the filter that reads the whole body: ext_proc with `response_body_mode: BUFFERED`, Lua's `body()`, or a Wasm plugin."
      runbook_url: "__RUNBOOK_URL__#tokengappathbuffered"
  - alert: "TokengapPathDown"
    expr: |-
      max by (job, url) (tokengap_path_up{job="__RELEASE__"}) == 0
      unless on (job) (sum by (job) (tokengap_ready_workers{job="__RELEASE__"}) == 0 or sum by (job) (increase(tokengap_refused_protocols_total{job="__RELEASE__"}[5m])) >= 5)
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "The proxy's test request (canary) to {{ $labels.url }} fails. The admin page says why. Check the ingress, DNS and certificate."
      runbook_url: "__RUNBOOK_URL__#tokengappathdown"
  - alert: "TokengapDown"
    expr: |-
      max by (job, instance) (up{job="__RELEASE__"}) == 0
      or
      max by (job, instance) (tokengap_ready_workers{job="__RELEASE__"}) == 0
    for: "1m"
    labels:
      severity: "critical"
    annotations:
      summary: "The proxy at {{ $labels.instance }} cannot be scraped, or has no worker that answers."
      runbook_url: "__RUNBOOK_URL__#tokengapdown"
  - alert: "TokengapAbsent"
    expr: |-
      absent(up{job="__RELEASE__"})
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "Prometheus has no tokengap target, so no other tokengap alert can fire."
      runbook_url: "__RUNBOOK_URL__#tokengapabsent"
