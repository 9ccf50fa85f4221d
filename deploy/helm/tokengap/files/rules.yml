# Written by `make generate`. Edit deploy/alerts/thresholds.toml or catalog.py instead.
groups:
- name: tokengap
  interval: 30s
  rules:
  - alert: TokengapTbtP99OverBudget
    expr: |-
      (
        histogram_quantile(0.99, sum by (job, model, le) (rate(tokengap_tbt_seconds_bucket{__SELECTOR__}[5m])))
        > on (job) group_left ()
        max by (job) (tokengap_budget_seconds{__SELECTOR__, figure="tbt", percentile="p99"})
        and
        sum by (job, model) (increase(tokengap_tbt_seconds_count{__SELECTOR__}[5m])) >= 200
      )
      * on (job, model) group_right ()
      (
        sgn(
          (sum by (job, model, cause) (rate(tokengap_stall_seconds_sum{__SELECTOR__}[5m])))
          >= on (job, model) group_left ()
          (0.75 * max by (job, model) (sum by (job, model, cause) (rate(tokengap_stall_seconds_sum{__SELECTOR__}[5m]))) > 0)
        )
        or on (job, model)
        label_replace(group by (job, model) (tokengap_stall_seconds_count{__SELECTOR__}), "cause", "none", "", "")
      )
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: 'p99 time between tokens of {{ $labels.model }} is {{ $value | humanizeDuration }}, over budget. Leading cause: {{ $labels.cause }}.'
      runbook_url: __RUNBOOK_URL__#tokengaptbtp99overbudget
  - alert: TokengapTbtMedianOverBudget
    expr: |-
      histogram_quantile(0.5, sum by (job, model, le) (rate(tokengap_tbt_seconds_bucket{__SELECTOR__}[5m])))
      > on (job) group_left ()
      max by (job) (tokengap_budget_seconds{__SELECTOR__, figure="tbt", percentile="p50"})
      and
      sum by (job, model) (increase(tokengap_tbt_seconds_count{__SELECTOR__}[5m])) >= 200
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Median time between tokens of {{ $labels.model }} is {{ $value | humanizeDuration }}, over budget.
      runbook_url: __RUNBOOK_URL__#tokengaptbtmedianoverbudget
  - alert: TokengapTtftP99OverBudget
    expr: |-
      histogram_quantile(0.99, sum by (job, model, le) (rate(tokengap_ttft_seconds_bucket{__SELECTOR__}[5m])))
      > on (job) group_left ()
      max by (job) (tokengap_budget_seconds{__SELECTOR__, figure="ttft", percentile="p99"})
      and
      sum by (job, model) (increase(tokengap_ttft_seconds_count{__SELECTOR__}[5m])) >= 20
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: p99 time to first token of {{ $labels.model }} is {{ $value | humanizeDuration }}, over budget.
      runbook_url: __RUNBOOK_URL__#tokengapttftp99overbudget
  - alert: TokengapTtftMedianOverBudget
    expr: |-
      histogram_quantile(0.5, sum by (job, model, le) (rate(tokengap_ttft_seconds_bucket{__SELECTOR__}[5m])))
      > on (job) group_left ()
      max by (job) (tokengap_budget_seconds{__SELECTOR__, figure="ttft", percentile="p50"})
      and
      sum by (job, model) (increase(tokengap_ttft_seconds_count{__SELECTOR__}[5m])) >= 20
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Median time to first token of {{ $labels.model }} is {{ $value | humanizeDuration }}, over budget.
      runbook_url: __RUNBOOK_URL__#tokengapttftmedianoverbudget
  - alert: TokengapFreezesFastBurn
    expr: |-
      (
        1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{__SELECTOR__, le="1.0"}[1h])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{__SELECTOR__}[1h])) > 0.144
        and
        1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{__SELECTOR__, le="1.0"}[5m])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{__SELECTOR__}[5m])) > 0.144
        and
        sum by (job, model) (increase(tokengap_max_gap_seconds_count{__SELECTOR__}[1h])) >= 20
      )
      * on (job, model) group_right ()
      (
        sgn(
          (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{__SELECTOR__}[5m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{__SELECTOR__, le="1.0"}[5m])))
          >= on (job, model) group_left ()
          (0.75 * max by (job, model) (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{__SELECTOR__}[5m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{__SELECTOR__, le="1.0"}[5m]))) > 0)
        )
        or on (job, model)
        label_replace(group by (job, model) (tokengap_stall_seconds_count{__SELECTOR__}), "cause", "none", "", "")
      )
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $value | humanizePercentage }} of {{ $labels.model }} streams in the last 1h froze for over 1s. Leading cause: {{ $labels.cause }}.'
      runbook_url: __RUNBOOK_URL__#tokengapfreezesfastburn
  - alert: TokengapFreezesSlowBurn
    expr: |-
      (
        1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{__SELECTOR__, le="1.0"}[6h])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{__SELECTOR__}[6h])) > 0.06
        and
        1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{__SELECTOR__, le="1.0"}[30m])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{__SELECTOR__}[30m])) > 0.06
        and
        sum by (job, model) (increase(tokengap_max_gap_seconds_count{__SELECTOR__}[6h])) >= 20
      )
      * on (job, model) group_right ()
      (
        sgn(
          (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{__SELECTOR__}[30m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{__SELECTOR__, le="1.0"}[30m])))
          >= on (job, model) group_left ()
          (0.75 * max by (job, model) (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{__SELECTOR__}[30m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{__SELECTOR__, le="1.0"}[30m]))) > 0)
        )
        or on (job, model)
        label_replace(group by (job, model) (tokengap_stall_seconds_count{__SELECTOR__}), "cause", "none", "", "")
      )
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of {{ $labels.model }} streams in the last 6h froze for over 1s. Leading cause: {{ $labels.cause }}.'
      runbook_url: __RUNBOOK_URL__#tokengapfreezesslowburn
  - alert: TokengapUpstreamBuffering
    expr: |-
      sum by (job, model) (rate(tokengap_streams_total{__SELECTOR__, verdict="upstream_buffer"}[5m])) / sum by (job, model) (rate(tokengap_streams_total{__SELECTOR__}[5m])) > 0.1
      and
      sum by (job, model) (increase(tokengap_streams_total{__SELECTOR__}[5m])) >= 20
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $value | humanizePercentage }} of {{ $labels.model }} streams are held by a buffer between the model server and the proxy.'
      runbook_url: __RUNBOOK_URL__#tokengapupstreambuffering
  - alert: TokengapUpstreamErrors
    expr: |-
      sum by (job, model) (rate(tokengap_requests_total{__SELECTOR__, outcome=~"upstream_.*"}[5m])) / sum by (job, model) (rate(tokengap_requests_total{__SELECTOR__}[5m])) > 0.05
      and
      sum by (job, model) (increase(tokengap_requests_total{__SELECTOR__}[5m])) >= 20
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $value | humanizePercentage }} of {{ $labels.model }} requests fail upstream.'
      runbook_url: __RUNBOOK_URL__#tokengapupstreamerrors
  - alert: TokengapStreamsHung
    expr: |-
      max by (job, model) (tokengap_longest_stall_seconds{__SELECTOR__}) > 30
      and
      sum by (job, model) (tokengap_stalled_streams{__SELECTOR__}) / sum by (job, model) (tokengap_active_streams{__SELECTOR__}) >= 0.1
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: Streams of {{ $labels.model }} are hung now, the oldest for {{ $value | humanizeDuration }}.
      runbook_url: __RUNBOOK_URL__#tokengapstreamshung
  - alert: TokengapRequestsStuck
    expr: |-
      sum by (job) (min_over_time(tokengap_waiting_requests{__SELECTOR__}[5m])) >= 3
      and
      group by (job) (tokengap_waiting_requests{__SELECTOR__} offset 5m)
      unless
      sum by (job) (rate(tokengap_hold_seconds_count{__SELECTOR__}[5m])) > 0
      unless
      sum by (job) (rate(tokengap_requests_total{__SELECTOR__, outcome="ok", api!="other"}[5m])) > 0
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: '{{ $value | printf "%.0f" }} requests to {{ $labels.job }} are waiting, and nothing has been answered for 5m.'
      runbook_url: __RUNBOOK_URL__#tokengaprequestsstuck
  - alert: TokengapProxyStalling
    expr: sum by (job, instance, cause) (increase(tokengap_stall_seconds_count{__SELECTOR__, cause="proxy"}[5m])) >= 10
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: The proxy at {{ $labels.instance }} itself caused {{ $value | printf "%.0f" }} stalls in the last 5m.
      runbook_url: __RUNBOOK_URL__#tokengapproxystalling
  - alert: TokengapDown
    expr: |-
      max by (job, instance) (up{__SELECTOR__}) == 0
      or
      max by (job, instance) (tokengap_ready_workers{__SELECTOR__}) == 0
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: The proxy at {{ $labels.instance }} cannot be scraped, or has no worker that answers.
      runbook_url: __RUNBOOK_URL__#tokengapdown
  - alert: TokengapAbsent
    expr: absent(up{__SELECTOR__})
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Prometheus has no tokengap target, so no other tokengap alert can fire.
      runbook_url: __RUNBOOK_URL__#tokengapabsent
  - alert: TokengapStreamsUnmeasured
    expr: |-
      sum by (job, model) (increase(tokengap_unmeasured_streams_total{__SELECTOR__}[5m]))
      / (sum by (job, model) (increase(tokengap_unmeasured_streams_total{__SELECTOR__}[5m])) + sum by (job, model) (increase(tokengap_streams_total{__SELECTOR__}[5m])))
      > 0.1
      and
      (sum by (job, model) (increase(tokengap_unmeasured_streams_total{__SELECTOR__}[5m])) + sum by (job, model) (increase(tokengap_streams_total{__SELECTOR__}[5m]))) >= 20
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of {{ $labels.model }} streams are relayed but not measured.'
      runbook_url: __RUNBOOK_URL__#tokengapstreamsunmeasured
