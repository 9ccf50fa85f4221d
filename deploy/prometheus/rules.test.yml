# promtool test rules deploy/prometheus/rules.test.yml
#
# Samples are a minute apart. Unless a case says otherwise, the fault shows from minute 11 to minute 20,
# so an alert that must be sustained for 5 minutes fires at 16.
rule_files: [rules.yml]
evaluation_interval: 30s

tests:
  - name: half of a small model's requests are refused, beside a busy healthy one
    interval: 1m
    input_series:
      - &objective {series: 'tokengap_good_objective_ratio{job="tokengap", model="m"}', values: 0.95+0x120}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+10x10 105+5x9 160+10x9}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="refused"}', values: 0+0x10 5+5x9 50+0x9}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="stalled"}', values: 0+0x30}
      - {series: 'tokengap_good_objective_ratio{job="tokengap", model="busy"}', values: 0.95+0x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="busy", result="good"}', values: 0+9000x30}
    alert_rule_test:
      - {alertname: TokengapGoodputLow, eval_time: 12m30s}
      - alertname: TokengapGoodputLow
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, result: refused}
            exp_annotations:
              summary: "Only 70% of requests for m are served well. Main harm: refused."
              runbook_url: docs/runbook.md#tokengapgoodputlow
      - {alertname: TokengapGoodputLow, eval_time: 25m}

  - name: requests hang, so that none ends
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+10x10 100+0x9 110+10x9}
      - {series: 'tokengap_hanging_requests{job="tokengap", model="m"}', values: 0+0x10 20+0x9 0+0x9}
    alert_rule_test:
      - {alertname: TokengapGoodputLow, eval_time: 12m30s}
      - alertname: TokengapGoodputLow
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, result: hanging}
            exp_annotations:
              summary: "Only 50% of requests for m are served well. Main harm: hanging."
              runbook_url: docs/runbook.md#tokengapgoodputlow
      - {alertname: TokengapGoodputLow, eval_time: 21m}

  - name: a new pod has failed 40 requests by its first scrape, and they stop trying
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: _x11 10+0x20}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="failed"}', values: _x11 40+0x20}
    alert_rule_test:
      - {alertname: TokengapGoodputLow, eval_time: 12m30s}
      - alertname: TokengapGoodputLow
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, result: failed}
            exp_annotations:
              summary: "Only 20% of requests for m are served well. Main harm: failed."
              runbook_url: docs/runbook.md#tokengapgoodputlow
      - {alertname: TokengapGoodputLow, eval_time: 17m}

  - name: old failures do not count again after scrapes have failed, nor after a restart
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+10x70 stale _x9 810+10x8 0+10x20}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="failed"}', values: 0 500+0x69 stale _x9 500+0x8 0+0x20}
    alert_rule_test:
      - {alertname: TokengapGoodputLow, eval_time: 83m}
      - {alertname: TokengapGoodputLow, eval_time: 85m}
      - {alertname: TokengapGoodputLow, eval_time: 93m}

  - name: a quiet model fails its one request in four minutes, until one is served
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+0x40 1+0x9}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="failed"}', values: 0+0.25x40 10+0x9}
    alert_rule_test:
      - {alertname: TokengapGoodputLow, eval_time: 21m30s}
      - alertname: TokengapGoodputLow
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, result: failed}
            exp_annotations:
              summary: "Only 0% of requests for m are served well. Main harm: failed."
              runbook_url: docs/runbook.md#tokengapgoodputlow
      - {alertname: TokengapGoodputLow, eval_time: 41m}

  - name: a quiet model fails one request in four for hours, and never five in a window
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+0.75x80 61+1x29}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="failed"}', values: 0+0.25x80 20+0x29}
    alert_rule_test:
      - {alertname: TokengapGoodputSlowBurn, eval_time: 79m30s}
      - alertname: TokengapGoodputSlowBurn
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, model: m}
            exp_annotations:
              summary: Only 75% of requests for m were served well in the last 1h.
              runbook_url: docs/runbook.md#tokengapgoodputslowburn
      - {alertname: TokengapGoodputSlowBurn, eval_time: 106m}

  - name: four harmed requests wake nobody, nor does a model at its objective
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+1x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="failed"}', values: 0+0x10 4+0x19}
      - {series: 'tokengap_good_objective_ratio{job="tokengap", model="exact"}', values: 0.95+0x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="exact", result="good"}', values: 0+950x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="exact", result="stalled"}', values: 0+50x30}
      - {series: 'tokengap_good_objective_ratio{job="tokengap", model="batch"}', values: 0.5+0x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="batch", result="good"}', values: 0+60x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="batch", result="refused"}', values: 0+40x30}
    alert_rule_test:
      - {alertname: TokengapGoodputLow, eval_time: 14m}

  - name: a model is unloaded, while a tenth of another's requests have a bad key
    interval: 1m
    input_series:
      - {series: 'tokengap_asked_total{job="tokengap", model="busy"}', values: 0+100x30}
      - {series: 'tokengap_denied_total{job="tokengap", model="busy"}', values: 0+10x30}
      - {series: 'tokengap_asked_total{job="tokengap", model="m"}', values: 0+10x30}
      - {series: 'tokengap_denied_total{job="tokengap", model="m"}', values: 0+0x10 10+10x9 100+0x9}
    alert_rule_test:
      - {alertname: TokengapRequestsDenied, eval_time: 13m30s}
      - alertname: TokengapRequestsDenied
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: "100% of the requests for m are denied with a 4xx. Look for an expired API key, a model that was removed, or AWS signing of the Host header."
              runbook_url: docs/runbook.md#tokengaprequestsdenied
      - {alertname: TokengapRequestsDenied, eval_time: 21m}

  - name: a third of all requests name a model that was never served
    interval: 1m
    input_series:
      - {series: 'tokengap_asked_total{job="tokengap", model="busy"}', values: 0+100x30}
      - {series: 'tokengap_denied_total{job="tokengap", model="busy"}', values: 0+10x30}
      - {series: 'tokengap_asked_total{job="tokengap", model="other"}', values: 0+0x10 50+50x9 500+0x9}
      - {series: 'tokengap_denied_total{job="tokengap", model="other"}', values: 0+0x10 50+50x9 500+0x9}
    alert_rule_test:
      - {alertname: TokengapRequestsDenied, eval_time: 13m}
      - alertname: TokengapRequestsDenied
        eval_time: 13m30s
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: other}
            exp_annotations:
              summary: "100% of the requests for other are denied with a 4xx. Look for an expired API key, a model that was removed, or AWS signing of the Host header."
              runbook_url: docs/runbook.md#tokengaprequestsdenied
      - {alertname: TokengapRequestsDenied, eval_time: 25m}

  - name: a scanner among real requests wakes nobody
    interval: 1m
    input_series:
      - {series: 'tokengap_asked_total{job="tokengap", model="busy"}', values: 0+100x30}
      - {series: 'tokengap_denied_total{job="tokengap", model="busy"}', values: 0+10x30}
      - {series: 'tokengap_asked_total{job="tokengap", model="other"}', values: 0+5x30}
      - {series: 'tokengap_denied_total{job="tokengap", model="other"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: TokengapRequestsDenied, eval_time: 20m}

  - name: the key is wrong from the start, on a quiet service
    interval: 1m
    input_series:
      - {series: 'tokengap_asked_total{job="tokengap", model="other"}', values: 0+0x10 2+2x9 20+0x9}
      - {series: 'tokengap_denied_total{job="tokengap", model="other"}', values: 0+0x10 2+2x9 20+0x9}
    alert_rule_test:
      - {alertname: TokengapRequestsDenied, eval_time: 14m30s}
      - alertname: TokengapRequestsDenied
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: all}
            exp_annotations:
              summary: "100% of the requests for all are denied with a 4xx. Look for an expired API key, a model that was removed, or AWS signing of the Host header."
              runbook_url: docs/runbook.md#tokengaprequestsdenied
      - {alertname: TokengapRequestsDenied, eval_time: 25m}

  - name: a model is withdrawn, and gives a status that it never gave before
    interval: 1m
    input_series:
      - {series: 'tokengap_asked_total{job="tokengap", model="m"}', values: 0+10x30}
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+10x10 100+0x9 110+10x9}
      - {series: 'tokengap_responses_total{job="tokengap", model="m", api="chat", code="400"}', values: _x11 10+10x9 100+0x9}
      # A scanner's requests ask for no output.
      - {series: 'tokengap_responses_total{job="tokengap", model="m", api="chat", code="405"}', values: 0+50x9 450+0x20}
    alert_rule_test:
      - {alertname: TokengapRequestsDenied, eval_time: 13m30s}
      - alertname: TokengapRequestsDenied
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: "100% of the requests for m are denied with a 4xx. Look for an expired API key, a model that was removed, or AWS signing of the Host header."
              runbook_url: docs/runbook.md#tokengaprequestsdenied
      - {alertname: TokengapRequestsDenied, eval_time: 22m}

  - name: one team's key expires
    interval: 1m
    input_series:
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+10x30}
      - {series: 'tokengap_tag_asked_total{job="tokengap", tag="team", value="b"}', values: 0+10x30}
      - {series: 'tokengap_tag_client_errors_total{job="tokengap", tag="team", value="b"}', values: 0+0x10 10+10x9 100+0x9}
    alert_rule_test:
      - {alertname: TokengapTagDenied, eval_time: 13m30s}
      - alertname: TokengapTagDenied
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, tag: team, value: b}
            exp_annotations:
              summary: "100% of the requests with team=b are denied with a 4xx, while others are served."
              runbook_url: docs/runbook.md#tokengaptagdenied
      - {alertname: TokengapTagDenied, eval_time: 21m}

  - name: a timeout in front cuts half of the answers, whose result is good
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="good"}', values: 0+10x30}
      - {series: 'tokengap_timeouts_total{job="tokengap", model="m", side="client", result="good"}', values: 0+0x10 5+5x9 50+0x9}
    alert_rule_test:
      - {alertname: TokengapTimeouts, eval_time: 12m30s}
      - alertname: TokengapTimeouts
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, model: m, side: client}
            exp_annotations:
              summary: "A timeout on the client side ended 25 requests for m in the last 5m. The admin page shows how long that timeout is, and where to look for it."
              runbook_url: docs/runbook.md#tokengaptimeouts
      - {alertname: TokengapTimeouts, eval_time: 25m}
      - alertname: TokengapGoodputLow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, result: timeout}
            exp_annotations:
              summary: "Only 50% of requests for m are served well. Main harm: timeout."
              runbook_url: docs/runbook.md#tokengapgoodputlow

  - name: a page states the budget that was missed, while two replicas disagree on it
    interval: 1m
    input_series:
      - *objective
      - {series: 'tokengap_answers_total{job="tokengap", model="m", result="slow_start"}', values: 0+10x5}
      - {series: 'tokengap_model_budget_info{job="tokengap", instance="a", model="m", ttft_p99_budget="2 s (the default)"}', values: 1+0x5}
      - {series: 'tokengap_model_budget_info{job="tokengap", instance="b", model="m", ttft_p99_budget="3 s"}', values: _x5 1}
    alert_rule_test:
      - alertname: TokengapGoodputLow
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, result: slow_start, ttft_p99_budget: 2 s (the default)}
            exp_annotations:
              summary: "Only 0% of requests for m are served well. Main harm: slow_start. The budget for the first token is 2 s (the default)."
              runbook_url: docs/runbook.md#tokengapgoodputlow
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 5m, exp_samples: [{labels: "{}", value: 1}]}

  - name: calls that are not streamed hang
    interval: 1m
    input_series:
      - {series: 'tokengap_hanging_unstreamed_requests{job="tokengap", model="m"}', values: 0+0x10 8+0x9 0+0x9}
    alert_rule_test:
      - {alertname: TokengapCallsHung, eval_time: 11m30s}
      - alertname: TokengapCallsHung
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: "8 requests for m that are not streamed have waited far longer than usual. Test the model server with `tokengap probe MODEL_URL`."
              runbook_url: docs/runbook.md#tokengapcallshung
      - {alertname: TokengapCallsHung, eval_time: 21m}

  - name: the ingress buffers, after one stray canary
    interval: 1m
    input_series:
      - {series: 'tokengap_path_buffered{job="tokengap", instance="a", url="https://llm.example/v1"}', values: 0+0x4 1 0+0x4 1+0x9 0+0x9}
    alert_rule_test:
      - {alertname: TokengapPathBuffered, eval_time: 12m30s}
      - alertname: TokengapPathBuffered
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, url: "https://llm.example/v1"}
            exp_annotations:
              summary: "A hop between the proxy and https://llm.example/v1 buffers answers. For nginx, try `proxy_buffering off`. For HAProxy, try `option http-no-delay`. For Caddy, remove `encode` from this route, or try Caddy 2.11.2 or later. For Traefik, remove the `buffering` middleware from this route. For Envoy, remove the filter that reads the whole body: ext_proc with `response_body_mode: BUFFERED`, Lua's `body()`, or a Wasm plugin."
              runbook_url: docs/runbook.md#tokengappathbuffered
      - {alertname: TokengapPathBuffered, eval_time: 21m}

  - name: one replica's canaries fail throughout, and then the other's too
    interval: 1m
    input_series:
      - {series: 'tokengap_path_up{job="tokengap", instance="a", url="https://llm.example/v1"}', values: 0+0x30}
      - {series: 'tokengap_path_up{job="tokengap", instance="b", url="https://llm.example/v1"}', values: 1+0x10 0+0x9 1+0x9}
    alert_rule_test:
      - {alertname: TokengapPathDown, eval_time: 12m30s}
      - alertname: TokengapPathDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, url: "https://llm.example/v1"}
            exp_annotations:
              summary: "The proxy's test request (canary) to https://llm.example/v1 fails. The admin page says why. Check the ingress, DNS and certificate."
              runbook_url: docs/runbook.md#tokengappathdown
      - {alertname: TokengapPathDown, eval_time: 21m}

  - name: a reload is refused
    interval: 1m
    input_series:
      - {series: 'tokengap_config_reload_successful{job="tokengap", instance="a"}', values: 1+0x10 0+0x9 1+0x9}
    alert_rule_test:
      - {alertname: TokengapReloadFailed, eval_time: 15m30s}
      - alertname: TokengapReloadFailed
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, instance: a}
            exp_annotations:
              summary: "The proxy at a refused its new settings, and still uses the old ones. A restart would fail. Its standard error names the mistake."
              runbook_url: docs/runbook.md#tokengapreloadfailed
      - {alertname: TokengapReloadFailed, eval_time: 21m}

  - name: a mesh speaks HTTP/2, and a scanner tries TLS on a busy proxy
    interval: 1m
    input_series:
      - {series: 'tokengap_refused_protocols_total{job="tokengap", protocol="http2"}', values: 0+0x10 10+10x9 100+0x9}
      - {series: 'tokengap_asked_total{job="tokengap", model="other"}', values: 0+0x30}
      - {series: 'tokengap_refused_protocols_total{job="tokengap-busy", protocol="tls"}', values: 0+10x30}
      - {series: 'tokengap_asked_total{job="tokengap-busy", model="m"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: TokengapProtocolRefused, eval_time: 12m30s}
      - alertname: TokengapProtocolRefused
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, protocol: http2}
            exp_annotations:
              summary: "tokengap refused 30 connections that used the wrong protocol (http2). Check the mesh or load balancer in front of the proxy."
              runbook_url: docs/runbook.md#tokengapprotocolrefused
      - {alertname: TokengapProtocolRefused, eval_time: 25m}

  - name: a tenth of the gaps are model stalls
    interval: 1m
    input_series:
      - &gaps_judged
        series: tokengap_budget_samples_total{job="tokengap", instance="a", model="m", budget="tbt_p99"}
        values: 0+1000x30
      - &gaps_over_budget
        series: tokengap_budget_exceeded_total{job="tokengap", instance="a", model="m", budget="tbt_p99"}
        values: 0+0x10 100+100x9 1000+0x9
      - &gaps_within_budget
        series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="0.15"}
        values: 0+1000x10 10900+900x9 20000+1000x9
      - &gaps_within_a_second
        series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="1.0"}
        values: &thousand_a_minute 0+1000x30
      - &gaps_of_any_length
        series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="+Inf"}
        values: *thousand_a_minute
      - &gap_count
        series: tokengap_tbt_seconds_count{job="tokengap", instance="a", model="m"}
        values: *thousand_a_minute
      - &model_stall_count
        series: tokengap_stall_seconds_count{job="tokengap", instance="a", model="m", cause="model"}
        values: 0+0x10 100+100x9 1000+0x9
      - series: tokengap_stall_seconds_sum{job="tokengap", instance="a", model="m", cause="model"}
        values: 0+0x10 50+50x9 500+0x9
      - series: tokengap_stall_seconds_sum{job="tokengap", instance="a", model="m", cause="client"}
        values: 0+1x30
    alert_rule_test:
      - {alertname: TokengapTbtP99OverBudget, eval_time: 15m30s}
      - alertname: TokengapTbtP99OverBudget
        eval_time: 16m
        exp_alerts:
          - &model_stalls
            exp_labels: {severity: critical, job: tokengap, model: m, cause: model}
            exp_annotations:
              summary: "p99 time between tokens for m is 915ms, over its budget. Main cause: model."
              runbook_url: docs/runbook.md#tokengaptbtp99overbudget
      - {alertname: TokengapTbtP99OverBudget, eval_time: 25m}

  - name: two causes that trade the lead every minute are both named, on time
    interval: 1m
    input_series:
      - *gaps_judged
      - *gaps_over_budget
      - *gaps_within_budget
      - *gaps_within_a_second
      - *gaps_of_any_length
      - *gap_count
      - *model_stall_count
      - series: tokengap_stall_seconds_sum{job="tokengap", instance="a", model="m", cause="model"}
        values: 0+0x10 26 50 76 100 126 150
      - series: tokengap_stall_seconds_sum{job="tokengap", instance="a", model="m", cause="upstream_buffer"}
        values: 0+0x10 24 51 74 101 124 151
    alert_rule_test:
      - alertname: TokengapTbtP99OverBudget
        eval_time: 16m
        exp_alerts:
          - *model_stalls
          - exp_labels: {severity: critical, job: tokengap, model: m, cause: upstream_buffer}
            exp_annotations:
              summary: "p99 time between tokens for m is 915ms, over its budget. Main cause: upstream_buffer."
              runbook_url: docs/runbook.md#tokengaptbtp99overbudget

  - name: gaps over the budget but under the stall threshold have no cause, and still fire
    interval: 1m
    input_series:
      - *gaps_judged
      - *gaps_over_budget
      - *gaps_within_budget
      - *gaps_within_a_second
      - *gaps_of_any_length
      - *gap_count
      - series: tokengap_stall_seconds_count{job="tokengap", instance="a", model="m", cause="model"}
        values: &never 0+0x30
      - series: tokengap_stall_seconds_sum{job="tokengap", instance="a", model="m", cause="model"}
        values: *never
    alert_rule_test:
      - alertname: TokengapTbtP99OverBudget
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, cause: none}
            exp_annotations:
              summary: "p99 time between tokens for m is 915ms, over its budget. Main cause: none."
              runbook_url: docs/runbook.md#tokengaptbtp99overbudget

  - name: one replica's bad p99 is not the service's, when another carries most of the gaps
    interval: 1m
    input_series:
      - *gaps_judged
      - *gaps_over_budget
      - series: tokengap_budget_samples_total{job="tokengap", instance="b", model="m", budget="tbt_p99"}
        values: 0+20000x30
      - *gaps_within_budget
      - *gaps_within_a_second
      - *gaps_of_any_length
      - *gap_count
      - *model_stall_count
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="b", model="m", le="0.15"}
        values: &busy 0+20000x30
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="b", model="m", le="1.0"}
        values: *busy
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="b", model="m", le="+Inf"}
        values: *busy
      - series: tokengap_tbt_seconds_count{job="tokengap", instance="b", model="m"}
        values: *busy
    alert_rule_test:
      - {alertname: TokengapTbtP99OverBudget, eval_time: 20m}

  - name: one bad minute is not sustained
    interval: 1m
    input_series:
      - *gaps_judged
      - series: tokengap_budget_exceeded_total{job="tokengap", instance="a", model="m", budget="tbt_p99"}
        values: 0+0x10 1000+0x19
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="0.15"}
        values: 0+1000x10 10000+1000x19
      - *gaps_within_a_second
      - *gaps_of_any_length
      - *gap_count
      - *model_stall_count
    alert_rule_test:
      - {alertname: TokengapTbtP99OverBudget, eval_time: 16m}

  - name: the model decodes slowly
    interval: 1m
    input_series:
      - series: tokengap_budget_samples_total{job="tokengap", instance="a", model="m", budget="tbt_p50"}
        values: *thousand_a_minute
      - series: tokengap_budget_exceeded_total{job="tokengap", instance="a", model="m", budget="tbt_p50"}
        values: 0+450x10 5500+1000x9 14950+450x9
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="0.04"}
        values: 0+550x10 5500+0x9 6050+550x9
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="0.06"}
        values: *thousand_a_minute
      - *gaps_of_any_length
      - *gap_count
      - *model_stall_count
    alert_rule_test:
      - {alertname: TokengapTbtMedianOverBudget, eval_time: 15m30s}
      - alertname: TokengapTbtMedianOverBudget
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, model: m}
            exp_annotations:
              summary: Median time between tokens for m is 50ms, over its budget.
              runbook_url: docs/runbook.md#tokengaptbtmedianoverbudget
      - {alertname: TokengapTbtP99OverBudget, eval_time: 16m}
      - {alertname: TokengapTbtMedianOverBudget, eval_time: 25m}

  - name: a tenth of the requests wait long for their first token
    interval: 1m
    input_series:
      - series: tokengap_budget_samples_total{job="tokengap", instance="a", model="m", budget="ttft_p99"}
        values: 0+100x30
      - series: tokengap_budget_exceeded_total{job="tokengap", instance="a", model="m", budget="ttft_p99"}
        values: 0+0x10 10+10x9 100+0x9
      - series: tokengap_ttft_seconds_bucket{job="tokengap", instance="a", model="m", le="0.5"}
        values: &a_tenth_missing 0+100x10 1090+90x9 2000+100x9
      - series: tokengap_ttft_seconds_bucket{job="tokengap", instance="a", model="m", le="2.0"}
        values: *a_tenth_missing
      - series: tokengap_ttft_seconds_bucket{job="tokengap", instance="a", model="m", le="3.0"}
        values: &hundred_a_minute 0+100x30
      - &waits_of_any_length
        series: tokengap_ttft_seconds_bucket{job="tokengap", instance="a", model="m", le="+Inf"}
        values: *hundred_a_minute
      - &wait_count
        series: tokengap_ttft_seconds_count{job="tokengap", instance="a", model="m"}
        values: *hundred_a_minute
    alert_rule_test:
      - {alertname: TokengapTtftP99OverBudget, eval_time: 15m30s}
      - alertname: TokengapTtftP99OverBudget
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: p99 time to first token for m is 2.9s, over its budget.
              runbook_url: docs/runbook.md#tokengapttftp99overbudget
      - {alertname: TokengapTtftMedianOverBudget, eval_time: 16m}
      - {alertname: TokengapTtftP99OverBudget, eval_time: 25m}

  - name: every request waits a little too long for its first token
    interval: 1m
    input_series:
      - series: tokengap_budget_samples_total{job="tokengap", instance="a", model="m", budget="ttft_p50"}
        values: *hundred_a_minute
      - series: tokengap_budget_exceeded_total{job="tokengap", instance="a", model="m", budget="ttft_p50"}
        values: 0+45x10 550+100x9 1495+45x9
      - series: tokengap_ttft_seconds_bucket{job="tokengap", instance="a", model="m", le="0.5"}
        values: 0+55x10 550+0x9 605+55x9
      - series: tokengap_ttft_seconds_bucket{job="tokengap", instance="a", model="m", le="1.0"}
        values: *hundred_a_minute
      - *waits_of_any_length
      - *wait_count
    alert_rule_test:
      - {alertname: TokengapTtftMedianOverBudget, eval_time: 15m30s}
      - alertname: TokengapTtftMedianOverBudget
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, model: m}
            exp_annotations:
              summary: Median time to first token for m is 750ms, over its budget.
              runbook_url: docs/runbook.md#tokengapttftmedianoverbudget
      - {alertname: TokengapTtftP99OverBudget, eval_time: 16m}
      - {alertname: TokengapTtftMedianOverBudget, eval_time: 25m}

  - name: a trickle of traffic fires nothing, though all of it is bad
    interval: 1m
    input_series:
      - {series: 'up{job="tokengap", instance="a"}', values: 1+0x30}
      - {series: 'tokengap_tbt_seconds_bucket{job="tokengap", model="m", le="1.0"}', values: *never}
      - {series: 'tokengap_tbt_seconds_bucket{job="tokengap", model="m", le="+Inf"}', values: 0+30x30}
      - {series: 'tokengap_tbt_seconds_count{job="tokengap", model="m"}', values: 0+30x30}
      - {series: 'tokengap_ttft_seconds_bucket{job="tokengap", model="m", le="3.0"}', values: *never}
      - {series: 'tokengap_ttft_seconds_bucket{job="tokengap", model="m", le="+Inf"}', values: &trickle 0+0.5x30}
      - {series: 'tokengap_ttft_seconds_count{job="tokengap", model="m"}', values: *trickle}
      - {series: 'tokengap_max_gap_seconds_bucket{job="tokengap", model="m", le="1.0"}', values: *never}
      - {series: 'tokengap_max_gap_seconds_count{job="tokengap", model="m"}', values: *trickle}
      - {series: 'tokengap_stall_seconds_count{job="tokengap", model="m", cause="proxy"}', values: *trickle}
      - {series: 'tokengap_streams_total{job="tokengap", model="m", verdict="upstream_buffer"}', values: *trickle}
      - {series: 'tokengap_requests_total{job="tokengap", model="m", outcome="upstream_cut"}', values: *trickle}
      - {series: 'tokengap_unmeasured_streams_total{job="tokengap", model="m", reason="format"}', values: *trickle}
      - {series: 'tokengap_budget_samples_total{job="tokengap", model="m", budget="tbt_p99"}', values: 0+30x30}
      - {series: 'tokengap_budget_exceeded_total{job="tokengap", model="m", budget="tbt_p99"}', values: 0+30x30}
      - {series: 'tokengap_budget_samples_total{job="tokengap", model="m", budget="ttft_p99"}', values: *trickle}
      - {series: 'tokengap_budget_exceeded_total{job="tokengap", model="m", budget="ttft_p99"}', values: *trickle}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: every stream freezes from minute 61 to 130, and the hour's share passes 14.4% at 69
    interval: 1m
    input_series:
      - series: tokengap_max_gap_seconds_bucket{job="tokengap", instance="a", model="m", le="1.0"}
        values: 0+100x60 6000+0x69 6100+100x9
      - series: tokengap_max_gap_seconds_count{job="tokengap", instance="a", model="m"}
        values: 0+100x140
      - series: tokengap_stall_seconds_count{job="tokengap", instance="a", model="m", cause="model"}
        values: 0+0x60 100+100x69 7000+0x9
      - series: tokengap_stall_seconds_bucket{job="tokengap", instance="a", model="m", cause="model", le="1.0"}
        values: 0+0x140
      # Far more stalls come from a buffer, but none is a long stall.
      - series: tokengap_stall_seconds_count{job="tokengap", instance="a", model="m", cause="upstream_buffer"}
        values: 0+5000x140
      - series: tokengap_stall_seconds_bucket{job="tokengap", instance="a", model="m", cause="upstream_buffer", le="1.0"}
        values: 0+5000x140
    promql_expr_test:
      - expr: count(ALERTS{alertname="TokengapFreezesFastBurn", alertstate="firing"})
        eval_time: 71m
        exp_samples: [{labels: "{}", value: 1}]
    alert_rule_test:
      - {alertname: TokengapFreezesFastBurn, eval_time: 70m30s}
      - alertname: TokengapFreezesFastBurn
        eval_time: 130m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m, cause: model}
            exp_annotations:
              summary: "100% of streams for m in the last 1h had a stall of over 1s. Main cause: model."
              runbook_url: docs/runbook.md#tokengapfreezesfastburn
      # The hour is still bad; the short window clears it.
      - {alertname: TokengapFreezesFastBurn, eval_time: 135m}

  - name: a tenth of the streams freeze from minute 1 to 60, too few for the fast burn
    interval: 1m
    input_series:
      - series: tokengap_max_gap_seconds_bucket{job="tokengap", instance="a", model="m", le="1"}
        values: 0+90x60 5500+100x19
      - series: tokengap_max_gap_seconds_count{job="tokengap", instance="a", model="m"}
        values: 0+100x80
      - series: tokengap_stall_seconds_count{job="tokengap", instance="a", model="m", cause="upstream_buffer"}
        values: 0+10x60 600+0x19
      - series: tokengap_stall_seconds_bucket{job="tokengap", instance="a", model="m", cause="upstream_buffer", le="1"}
        values: 0+0x80
    alert_rule_test:
      - {alertname: TokengapFreezesSlowBurn, eval_time: 15m30s}
      - alertname: TokengapFreezesSlowBurn
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, model: m, cause: upstream_buffer}
            exp_annotations:
              summary: "10% of streams for m in the last 6h had a stall of over 1s. Main cause: upstream_buffer."
              runbook_url: docs/runbook.md#tokengapfreezesslowburn
      - {alertname: TokengapFreezesFastBurn, eval_time: 60m}
      - {alertname: TokengapFreezesSlowBurn, eval_time: 75m}

  - name: a buffer holds whole responses, and p99 TBT looks perfect
    interval: 1m
    input_series:
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="0.001"}
        values: 0+0x10 1000+1000x9 10000+0x9
      - series: tokengap_tbt_seconds_bucket{job="tokengap", instance="a", model="m", le="0.025"}
        values: *thousand_a_minute
      - *gaps_of_any_length
      - *gap_count
      - series: tokengap_stall_seconds_count{job="tokengap", instance="a", model="m", cause="upstream_buffer"}
        values: *never
      - series: tokengap_streams_total{job="tokengap", instance="a", model="m", verdict="smooth"}
        values: &except_in_the_fault 0+10x10 100+0x9 110+10x9
      - series: tokengap_streams_total{job="tokengap", instance="a", model="m", verdict="upstream_buffer"}
        values: &only_in_the_fault 0+0x10 10+10x9 100+0x9
    alert_rule_test:
      - {alertname: TokengapUpstreamBuffering, eval_time: 15m30s}
      - alertname: TokengapUpstreamBuffering
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: 100% of streams for m are held by a buffer between the model and the proxy. To find it, run `tokengap probe MODEL_URL HOP_URL`.
              runbook_url: docs/runbook.md#tokengapupstreambuffering
      - {alertname: TokengapTbtP99OverBudget, eval_time: 16m}
      - {alertname: TokengapUpstreamBuffering, eval_time: 25m}

  - name: upstream cannot be reached, and clients who hang up are not counted against it
    interval: 1m
    input_series:
      - series: tokengap_requests_total{job="tokengap", instance="a", model="m", outcome="ok"}
        values: *except_in_the_fault
      - series: tokengap_requests_total{job="tokengap", instance="a", model="m", outcome="upstream_unreachable"}
        values: *only_in_the_fault
      - series: tokengap_requests_total{job="tokengap", instance="a", model="m", outcome="client_abort"}
        values: 0+10x30
    alert_rule_test:
      - {alertname: TokengapUpstreamErrors, eval_time: 15m30s}
      - alertname: TokengapUpstreamErrors
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: 50% of requests for m fail upstream. Read the model server's log.
              runbook_url: docs/runbook.md#tokengapupstreamerrors
      - {alertname: TokengapUpstreamErrors, eval_time: 25m}

  - name: streams hang from minute 11 to 14, on a small service and as one in a hundred on a big one
    interval: 1m
    input_series:
      - {series: 'tokengap_hanging_requests{job="tokengap", model="m"}', values: 0+0x10 1+0x3 0+0x5}
      - {series: 'tokengap_hanging_requests{job="tokengap", model="big"}', values: 0+0x10 1+0x3 0+0x5}
      - {series: 'tokengap_longest_stall_seconds{job="tokengap", model="m"}', values: 0+0x10 45+60x3 0+0x5}
      - {series: 'tokengap_stalled_streams{job="tokengap", model="m"}', values: 0+0x10 1+0x3 0+0x5}
      - {series: 'tokengap_active_streams{job="tokengap", model="m"}', values: 4+0x20}
      - {series: 'tokengap_longest_stall_seconds{job="tokengap", model="big"}', values: 0+0x10 45+60x3 0+0x5}
      - {series: 'tokengap_stalled_streams{job="tokengap", model="big"}', values: 0+0x10 1+0x3 0+0x5}
      - {series: 'tokengap_active_streams{job="tokengap", model="big"}', values: 100+0x20}
    alert_rule_test:
      - {alertname: TokengapStreamsHung, eval_time: 11m30s}
      - alertname: TokengapStreamsHung
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, model: m}
            exp_annotations:
              summary: Streams for m are hanging. The longest has been silent for 1m 45s. Test the model server with `tokengap probe MODEL_URL`.
              runbook_url: docs/runbook.md#tokengapstreamshung
      - {alertname: TokengapStreamsHung, eval_time: 15m}

  - name: a hung server answers only its health checks, while one that does not stream is merely busy
    interval: 1m
    input_series:
      - {series: 'tokengap_waiting_requests{job="tokengap"}', values: 8+0x30}
      - {series: 'tokengap_hold_seconds_count{job="tokengap", model="m"}', values: *except_in_the_fault}
      - {series: 'tokengap_requests_total{job="tokengap", api="other", outcome="ok"}', values: 0+6x30}
      - {series: 'tokengap_waiting_requests{job="tokengap-batch"}', values: 8+0x30}
      - {series: 'tokengap_requests_total{job="tokengap-batch", api="chat", outcome="ok"}', values: 0+6x30}
    alert_rule_test:
      - {alertname: TokengapRequestsStuck, eval_time: 14m30s}
      - alertname: TokengapRequestsStuck
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap}
            exp_annotations:
              summary: 8 requests to tokengap are waiting, and upstream has answered nothing for 5m. Test the model server with `tokengap probe MODEL_URL`.
              runbook_url: docs/runbook.md#tokengaprequestsstuck
      - {alertname: TokengapRequestsStuck, eval_time: 21m}

  - name: one replica stalls its streams, and the model's stalls on another are not its fault
    interval: 1m
    input_series:
      - series: tokengap_stall_seconds_count{job="tokengap", instance="b", model="m", cause="proxy"}
        values: 0+0x10 20+20x9 200+0x9
      - *model_stall_count
    alert_rule_test:
      - {alertname: TokengapProxyStalling, eval_time: 15m30s}
      - alertname: TokengapProxyStalling
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, instance: b, cause: proxy}
            exp_annotations:
              summary: The proxy at b itself caused 100 stalls in the last 5m. Check its CPU limit and throttling.
              runbook_url: docs/runbook.md#tokengapproxystalling
      - {alertname: TokengapProxyStalling, eval_time: 25m}

  - name: one replica is gone, and another has no worker
    interval: 1m
    input_series:
      - {series: 'up{job="tokengap", instance="a"}', values: &outage 1+0x10 0+0x9 1+0x9}
      - {series: 'up{job="tokengap", instance="b"}', values: 1+0x30}
      - {series: 'tokengap_ready_workers{job="tokengap", instance="b"}', values: *outage}
      - {series: 'up{job="node", instance="c"}', values: *never}
    alert_rule_test:
      - {alertname: TokengapDown, eval_time: 11m30s}
      - alertname: TokengapDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: tokengap, instance: a}
            exp_annotations:
              summary: The proxy at a cannot be scraped, or has no worker that answers.
              runbook_url: docs/runbook.md#tokengapdown
          - exp_labels: {severity: critical, job: tokengap, instance: b}
            exp_annotations:
              summary: The proxy at b cannot be scraped, or has no worker that answers.
              runbook_url: docs/runbook.md#tokengapdown
      - {alertname: TokengapDown, eval_time: 21m}

  - name: the last target leaves service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="tokengap", instance="a"}', values: 1+0x10 stale _x9 1+0x9}
    alert_rule_test:
      - {alertname: TokengapAbsent, eval_time: 15m30s}
      - alertname: TokengapAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus has no tokengap target, so no other tokengap alert can fire.
              runbook_url: docs/runbook.md#tokengapabsent
      - {alertname: TokengapAbsent, eval_time: 21m}

  - name: upstream turns to an encoding that the proxy cannot read
    interval: 1m
    input_series:
      - series: tokengap_streams_total{job="tokengap", instance="a", model="m", verdict="smooth"}
        values: *except_in_the_fault
      - series: tokengap_unmeasured_streams_total{job="tokengap", instance="a", model="m", reason="encoding"}
        values: *only_in_the_fault
    alert_rule_test:
      - {alertname: TokengapStreamsUnmeasured, eval_time: 15m30s}
      - alertname: TokengapStreamsUnmeasured
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: tokengap, model: m}
            exp_annotations:
              summary: 100% of streams for m are forwarded but not measured. The admin page says why.
              runbook_url: docs/runbook.md#tokengapstreamsunmeasured
      - {alertname: TokengapStreamsUnmeasured, eval_time: 25m}
