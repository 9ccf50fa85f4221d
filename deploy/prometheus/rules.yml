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
              max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
              or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              ), "result", "timeout", "", "")
            )
            / sum by (job, model) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
              or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
              ), "result", "timeout", "", "")
            ),
            1e-6
          ) < max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
          and
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
            ), "result", "timeout", "", "")
          ) >= 5
        )
        * on (job, model) group_right ()
        (
          sgn(
            (sum by (job, model, result) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
              or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              ), "result", "timeout", "", "")
            ))
            >= on (job, model) group_left ()
            (0.75 * max by (job, model) (
              sum by (job, model, result) (
                max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
                unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
                or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
                or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
                or label_replace(sum without (result) (
                  max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
                  unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
                  or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
                ), "result", "timeout", "", "")
              )
            ) > 0)
          )
        )
        or on (job, model)
        (
          (
            sum by (job, model) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*", result="good"}[1h])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result="good"}[1h] offset 1h)
              or increase(tokengap_answers_total{job=~".*tokengap.*", result="good"}[1h])
            ) == 0
          ) < max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
          and
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 1h)
            or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 1h)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
            ), "result", "timeout", "", "")
          ) >= 5
        )
        * on (job, model) group_right ()
        (
          sgn(
            (sum by (job, model, result) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 1h)
              or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 1h)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
              ), "result", "timeout", "", "")
            ))
            >= on (job, model) group_left ()
            (0.75 * max by (job, model) (
              sum by (job, model, result) (
                max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
                unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 1h)
                or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
                or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
                or label_replace(sum without (result) (
                  max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
                  unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 1h)
                  or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
                ), "result", "timeout", "", "")
              )
            ) > 0)
          )
        )
      )
      * on (job, model) group_left (ttft_p99_budget, max_gap_budget, tpot_budget)
      (
        topk by (job, model) (1, tokengap_model_budget_info{job=~".*tokengap.*"})
        or on (job, model) group by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
      )
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "Only {{ $value | humanizePercentage }} of requests for {{ $labels.model }} are served well. Main harm: {{ $labels.result }}.{{ if eq $labels.result \"slow_start\" \"abandoned\" \"hanging\" }}{{ with $labels.ttft_p99_budget }} The budget for the first token is {{ . }}.{{ end }}{{ end }}{{ if eq $labels.result \"stalled\" \"abandoned\" \"hanging\" }}{{ with $labels.max_gap_budget }} The budget for the longest gap in a stream is {{ . }}.{{ end }}{{ end }}{{ if eq $labels.result \"slow\" }}{{ with $labels.tpot_budget }} The budget for the time per token is {{ . }}.{{ end }}{{ end }}"
      runbook_url: "docs/runbook.md#tokengapgoodputlow"
  - alert: "TokengapGoodputSlowBurn"
    expr: |-
      round(
        1 - sum by (job, model) (
          max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
          unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 1h)
          or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
          or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
          or label_replace(sum without (result) (
            max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
            unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 1h)
            or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
          ), "result", "timeout", "", "")
        )
        / sum by (job, model) (
          max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h])
          unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 1h)
          or increase(tokengap_answers_total{job=~".*tokengap.*"}[1h])
          or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
          or label_replace(sum without (result) (
            max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h])
            unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 1h)
            or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h])
          ), "result", "timeout", "", "")
        ),
        1e-6
      ) < max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
      and
      round(
        1 - sum by (job, model) (
          max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[30m])
          unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 30m)
          or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[30m])
          or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
          or label_replace(sum without (result) (
            max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[30m])
            unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 30m)
            or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[30m])
          ), "result", "timeout", "", "")
        )
        / sum by (job, model) (
          max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[30m])
          unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 30m)
          or increase(tokengap_answers_total{job=~".*tokengap.*"}[30m])
          or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
          or label_replace(sum without (result) (
            max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[30m])
            unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 30m)
            or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[30m])
          ), "result", "timeout", "", "")
        ),
        1e-6
      ) < max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
      and
      sum by (job, model) (
        max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
        unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 1h)
        or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h])
        or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
        or label_replace(sum without (result) (
          max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
          unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 1h)
          or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h])
        ), "result", "timeout", "", "")
      ) >= 5
    for: "1h"
    labels:
      severity: "warning"
    annotations:
      summary: "Only {{ $value | humanizePercentage }} of requests for {{ $labels.model }} were served well in the last 1h."
      runbook_url: "docs/runbook.md#tokengapgoodputslowburn"
  - alert: "TokengapRequestsDenied"
    expr: |-
      (
        (
          clamp_max((
            (
              sum by (job, model) (
                max_over_time(tokengap_responses_total{job=~".*tokengap.*", model!="other", api!="other", code=~"4..", code!="429"}[5m])
                unless max_over_time(tokengap_responses_total{job=~".*tokengap.*", model!="other", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
                or increase(tokengap_responses_total{job=~".*tokengap.*", model!="other", api!="other", code=~"4..", code!="429"}[5m])
              ) > 0
              or
              sum by (job, model) (
                max_over_time(tokengap_denied_total{job=~".*tokengap.*", model!="other"}[5m])
                unless max_over_time(tokengap_denied_total{job=~".*tokengap.*", model!="other"}[1h] offset 5m)
                or increase(tokengap_denied_total{job=~".*tokengap.*", model!="other"}[5m])
              )
            ) >= 5
            or
            sum by (job, model) (increase(tokengap_requests_total{job=~".*tokengap.*", model!="other", api!="other", outcome="upstream_error"}[5m])) >= 5
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          ), 1) >= 0.9
          unless
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          ) > 0.1
        )
        or
        (
          clamp_max((
            (
              sum by (job, model) (
                max_over_time(tokengap_responses_total{job=~".*tokengap.*", model!="other", api!="other", code=~"4..", code!="429"}[2m])
                unless max_over_time(tokengap_responses_total{job=~".*tokengap.*", model!="other", api!="other", code=~"4..", code!="429"}[1h] offset 2m)
                or increase(tokengap_responses_total{job=~".*tokengap.*", model!="other", api!="other", code=~"4..", code!="429"}[2m])
              ) > 0
              or
              sum by (job, model) (
                max_over_time(tokengap_denied_total{job=~".*tokengap.*", model!="other"}[2m])
                unless max_over_time(tokengap_denied_total{job=~".*tokengap.*", model!="other"}[1h] offset 2m)
                or increase(tokengap_denied_total{job=~".*tokengap.*", model!="other"}[2m])
              )
            ) >= 10
            or
            sum by (job, model) (increase(tokengap_requests_total{job=~".*tokengap.*", model!="other", api!="other", outcome="upstream_error"}[2m])) >= 10
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[2m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 2m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[2m])
          ), 1) >= 0.9
          unless
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[2m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 2m)
            or increase(tokengap_answers_total{job=~".*tokengap.*"}[2m])
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[2m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 2m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[2m])
          ) > 0.1
        )
        or
        (
          clamp_max((
            (
              sum by (job, model) (
                max_over_time(tokengap_responses_total{job=~".*tokengap.*", model="other", api!="other", code=~"4..", code!="429"}[5m])
                unless max_over_time(tokengap_responses_total{job=~".*tokengap.*", model="other", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
                or increase(tokengap_responses_total{job=~".*tokengap.*", model="other", api!="other", code=~"4..", code!="429"}[5m])
              ) > 0
              or
              sum by (job, model) (
                max_over_time(tokengap_denied_total{job=~".*tokengap.*", model="other"}[5m])
                unless max_over_time(tokengap_denied_total{job=~".*tokengap.*", model="other"}[1h] offset 5m)
                or increase(tokengap_denied_total{job=~".*tokengap.*", model="other"}[5m])
              )
            ) >= 20
            or
            sum by (job, model) (increase(tokengap_requests_total{job=~".*tokengap.*", model="other", api!="other", outcome="upstream_error"}[5m])) >= 20
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          ), 1) >= 0.9
          unless
          sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
          )
          / sum by (job, model) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          ) > 0.1
          and
          (
            sum by (job, model) (
              max_over_time(tokengap_responses_total{job=~".*tokengap.*", model="other", api!="other", code=~"4..", code!="429"}[5m])
              unless max_over_time(tokengap_responses_total{job=~".*tokengap.*", model="other", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
              or increase(tokengap_responses_total{job=~".*tokengap.*", model="other", api!="other", code=~"4..", code!="429"}[5m])
            ) > 0
            or
            sum by (job, model) (
              max_over_time(tokengap_denied_total{job=~".*tokengap.*", model="other"}[5m])
              unless max_over_time(tokengap_denied_total{job=~".*tokengap.*", model="other"}[1h] offset 5m)
              or increase(tokengap_denied_total{job=~".*tokengap.*", model="other"}[5m])
            )
          )
          / on (job) group_left () sum by (job) (
            max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          ) >= 0.1
        )
      )
      unless on (job, model) (
        sum by (job, model) (increase(tokengap_answers_total{job=~".*tokengap.*", result="good"}[2m])) > 1
        and on (job) (
          sum by (job, tag, value) (increase(tokengap_tag_client_errors_total{job=~".*tokengap.*"}[2m])) > on (job, tag) group_left () 0.9 * sum by (job, tag) (increase(tokengap_tag_client_errors_total{job=~".*tokengap.*"}[2m]))
          and
          sum by (job, tag, value) (increase(tokengap_tag_asked_total{job=~".*tokengap.*"}[2m])) < on (job, tag) group_left () sum by (job, tag) (increase(tokengap_tag_asked_total{job=~".*tokengap.*"}[2m]))
        )
      )
      or on (job)
      label_replace(
        clamp_max((
          (
            sum by (job) (
              max_over_time(tokengap_responses_total{job=~".*tokengap.*", api!="other", code=~"4..", code!="429"}[5m])
              unless max_over_time(tokengap_responses_total{job=~".*tokengap.*", api!="other", code=~"4..", code!="429"}[1h] offset 5m)
              or increase(tokengap_responses_total{job=~".*tokengap.*", api!="other", code=~"4..", code!="429"}[5m])
            ) > 0
            or
            sum by (job) (
              max_over_time(tokengap_denied_total{job=~".*tokengap.*"}[5m])
              unless max_over_time(tokengap_denied_total{job=~".*tokengap.*"}[1h] offset 5m)
              or increase(tokengap_denied_total{job=~".*tokengap.*"}[5m])
            )
          ) >= 5
          or
          sum by (job) (increase(tokengap_requests_total{job=~".*tokengap.*", api!="other", outcome="upstream_error"}[5m])) >= 5
        )
        / sum by (job) (
          max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
          or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
        ), 1) >= 0.9
        unless
        sum by (job) (
          max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
          unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
          or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
        )
        / sum by (job) (
          max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
          or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
        ) > 0.1,
        "model", "all", "", ""
      )
      unless on (job) (
        sum by (job) (increase(tokengap_answers_total{job=~".*tokengap.*", result="good"}[2m])) > 1
        and on (job) (
          sum by (job, tag, value) (increase(tokengap_tag_client_errors_total{job=~".*tokengap.*"}[2m])) > on (job, tag) group_left () 0.9 * sum by (job, tag) (increase(tokengap_tag_client_errors_total{job=~".*tokengap.*"}[2m]))
          and
          sum by (job, tag, value) (increase(tokengap_tag_asked_total{job=~".*tokengap.*"}[2m])) < on (job, tag) group_left () sum by (job, tag) (increase(tokengap_tag_asked_total{job=~".*tokengap.*"}[2m]))
        )
      )
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} are denied with a 4xx. Look for an expired API key, a model that was removed, or AWS signing of the Host header."
      runbook_url: "docs/runbook.md#tokengaprequestsdenied"
  - alert: "TokengapTagDenied"
    expr: |-
      (sum by (job, tag, value) (increase(tokengap_tag_client_errors_total{job=~".*tokengap.*"}[2m])) >= 5)
      / sum by (job, tag, value) (increase(tokengap_tag_asked_total{job=~".*tokengap.*"}[2m])) >= 0.9
      and on (job) sum by (job) (increase(tokengap_answers_total{job=~".*tokengap.*", result="good"}[2m])) > 1
    for: "2m"
    labels:
      severity: "warning"
    annotations:
      summary: "{{ $value | humanizePercentage }} of the requests with {{ $labels.tag }}={{ $labels.value }} are denied with a 4xx, while others are served."
      runbook_url: "docs/runbook.md#tokengaptagdenied"
  - alert: "TokengapTimeouts"
    expr: |-
      sum by (job, model, side) (
        max_over_time(tokengap_timeouts_total{job=~".*tokengap.*"}[5m])
        unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*"}[1h] offset 5m)
        or increase(tokengap_timeouts_total{job=~".*tokengap.*"}[5m])
      ) >= 5
    for: "2m"
    labels:
      severity: "warning"
    annotations:
      summary: "A timeout on the {{ $labels.side }} side ended {{ $value | printf \"%.0f\" }} requests for {{ $labels.model }} in the last 5m. The admin page shows how long that timeout is, and where to look for it."
      runbook_url: "docs/runbook.md#tokengaptimeouts"
  - alert: "TokengapProtocolRefused"
    expr: |-
      sum by (job, protocol) (
        max_over_time(tokengap_refused_protocols_total{job=~".*tokengap.*"}[5m])
        unless max_over_time(tokengap_refused_protocols_total{job=~".*tokengap.*"}[1h] offset 5m)
        or increase(tokengap_refused_protocols_total{job=~".*tokengap.*"}[5m])
      ) >= 5
      and
      sum by (job, protocol) (
        max_over_time(tokengap_refused_protocols_total{job=~".*tokengap.*"}[5m])
        unless max_over_time(tokengap_refused_protocols_total{job=~".*tokengap.*"}[1h] offset 5m)
        or increase(tokengap_refused_protocols_total{job=~".*tokengap.*"}[5m])
      )
      / (
        sum by (job, protocol) (
          max_over_time(tokengap_refused_protocols_total{job=~".*tokengap.*"}[5m])
          unless max_over_time(tokengap_refused_protocols_total{job=~".*tokengap.*"}[1h] offset 5m)
          or increase(tokengap_refused_protocols_total{job=~".*tokengap.*"}[5m])
        )
        + on (job) group_left ()
        sum by (job) (
          max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[5m])
          unless max_over_time(tokengap_asked_total{job=~".*tokengap.*"}[1h] offset 5m)
          or increase(tokengap_asked_total{job=~".*tokengap.*"}[5m])
        )
      ) >= 0.1
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $labels.job }} refused {{ $value | printf \"%.0f\" }} connections that used the wrong protocol ({{ $labels.protocol }}). Check the mesh or load balancer in front of the proxy."
      runbook_url: "docs/runbook.md#tokengapprotocolrefused"
  - alert: "TokengapTtftMedianOverBudget"
    expr: |-
      (
        histogram_quantile(0.5, sum by (job, model, le) (rate(tokengap_ttft_seconds_bucket{job=~".*tokengap.*"}[5m])))
        and
        sum by (job, model) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) / sum by (job, model) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) > 0.5
        and
        sum by (job, model) (increase(tokengap_budget_samples_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) >= 20
        and
        (
          sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) >= 5
          or
          sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) and on (job) sum by (job) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) / sum by (job) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="ttft_p50"}[5m])) > 0.5
        )
      )
      * on (job, model) group_left (ttft_p50_budget)
      (
        topk by (job, model) (1, tokengap_model_budget_info{job=~".*tokengap.*"})
        or on (job, model) group by (job, model) (tokengap_budget_samples_total{job=~".*tokengap.*"})
      )
    for: "5m"
    labels:
      severity: "warning"
    annotations:
      summary: "Median time to first token for {{ $labels.model }} is {{ $value | humanizeDuration }}, over its budget.{{ with $labels.ttft_p50_budget }} The budget for the median time to first token is {{ . }}.{{ end }}"
      runbook_url: "docs/runbook.md#tokengapttftmedianoverbudget"
  - alert: "TokengapTtftP99OverBudget"
    expr: |-
      (
        histogram_quantile(0.99, sum by (job, model, le) (rate(tokengap_ttft_seconds_bucket{job=~".*tokengap.*"}[5m])))
        and
        sum by (job, model) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) / sum by (job, model) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) > 0.01
        and
        sum by (job, model) (increase(tokengap_budget_samples_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) >= 20
        and
        (
          sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) >= 5
          or
          sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) and on (job) sum by (job) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) / sum by (job) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="ttft_p99"}[5m])) > 0.01
        )
      )
      * on (job, model) group_left (ttft_p99_budget)
      (
        topk by (job, model) (1, tokengap_model_budget_info{job=~".*tokengap.*"})
        or on (job, model) group by (job, model) (tokengap_budget_samples_total{job=~".*tokengap.*"})
      )
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "p99 time to first token for {{ $labels.model }} is {{ $value | humanizeDuration }}, over its budget.{{ with $labels.ttft_p99_budget }} The budget for the first token is {{ . }}.{{ end }}"
      runbook_url: "docs/runbook.md#tokengapttftp99overbudget"
  - alert: "TokengapTbtMedianOverBudget"
    expr: |-
      (
        histogram_quantile(0.5, sum by (job, model, le) (rate(tokengap_tbt_seconds_bucket{job=~".*tokengap.*"}[5m])))
        and
        sum by (job, model) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) / sum by (job, model) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) > 0.5
        and
        sum by (job, model) (increase(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) >= 200
        and
        (
          sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) >= 5
          or
          sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) and on (job) sum by (job) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) / sum by (job) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p50"}[5m])) > 0.5
        )
      )
      * on (job, model) group_left (tbt_p50_budget)
      (
        topk by (job, model) (1, tokengap_model_budget_info{job=~".*tokengap.*"})
        or on (job, model) group by (job, model) (tokengap_budget_samples_total{job=~".*tokengap.*"})
      )
    for: "5m"
    labels:
      severity: "warning"
    annotations:
      summary: "Median time between tokens for {{ $labels.model }} is {{ $value | humanizeDuration }}, over its budget.{{ with $labels.tbt_p50_budget }} The budget for the median time between tokens is {{ . }}.{{ end }}"
      runbook_url: "docs/runbook.md#tokengaptbtmedianoverbudget"
  - alert: "TokengapTbtP99OverBudget"
    expr: |-
      (
        (
          histogram_quantile(0.99, sum by (job, model, le) (rate(tokengap_tbt_seconds_bucket{job=~".*tokengap.*"}[5m])))
          and
          sum by (job, model) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) / sum by (job, model) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) > 0.01
          and
          sum by (job, model) (increase(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) >= 200
          and
          (
            sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) >= 5
            or
            sum by (job, model) (increase(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) and on (job) sum by (job) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) / sum by (job) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) > 0.01
          )
        )
        * on (job, model) group_right ()
        (
          sgn(
            (sum by (job, model, cause) (rate(tokengap_stall_seconds_sum{job=~".*tokengap.*"}[5m])))
            >= on (job, model) group_left ()
            (0.75 * max by (job, model) (sum by (job, model, cause) (rate(tokengap_stall_seconds_sum{job=~".*tokengap.*"}[5m]))) > 0)
          )
          or on (job, model)
          label_replace(group by (job, model) (tokengap_stall_seconds_count{job=~".*tokengap.*"}), "cause", "none", "", "")
        )
      )
      * on (job, model) group_left (tbt_p99_budget)
      (
        topk by (job, model) (1, tokengap_model_budget_info{job=~".*tokengap.*"})
        or on (job, model) group by (job, model) (tokengap_budget_samples_total{job=~".*tokengap.*"})
      )
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "p99 time between tokens for {{ $labels.model }} is {{ $value | humanizeDuration }}, over its budget.{{ with $labels.tbt_p99_budget }} The budget for p99 time between tokens is {{ . }}.{{ end }} Main cause: {{ $labels.cause }}."
      runbook_url: "docs/runbook.md#tokengaptbtp99overbudget"
  - alert: "TokengapFreezesFastBurn"
    expr: |-
      (
        (
          1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[1h])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[1h])) > 0.144
          and
          1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[5m])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[5m])) > 0.144
          and
          sum by (job, model) (increase(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[1h])) >= 20
          unless
          2 * sum by (job, model) (increase(tokengap_timeouts_total{job=~".*tokengap.*", side="upstream"}[5m])) > sum by (job, model) (increase(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[5m])) - sum by (job, model) (increase(tokengap_max_gap_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[5m]))
        )
        unless (
          round(
            1 - sum by (job, model) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
              or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              ), "result", "timeout", "", "")
            )
            / sum by (job, model) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
              or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 5m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
              ), "result", "timeout", "", "")
            ),
            1e-6
          ) >= max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
        )
      )
      * on (job, model) group_right ()
      (
        sgn(
          (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{job=~".*tokengap.*"}[5m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[5m])))
          >= on (job, model) group_left ()
          (0.75 * max by (job, model) (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{job=~".*tokengap.*"}[5m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[5m]))) > 0)
        )
        or on (job, model)
        label_replace(group by (job, model) (tokengap_stall_seconds_count{job=~".*tokengap.*"}), "cause", "none", "", "")
      )
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | humanizePercentage }} of streams for {{ $labels.model }} in the last 1h had a stall of over 1s. Main cause: {{ $labels.cause }}."
      runbook_url: "docs/runbook.md#tokengapfreezesfastburn"
  - alert: "TokengapFreezesSlowBurn"
    expr: |-
      (
        (
          1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[6h])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[6h])) > 0.06
          and
          1 - sum by (job, model) (rate(tokengap_max_gap_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[30m])) / sum by (job, model) (rate(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[30m])) > 0.06
          and
          sum by (job, model) (increase(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[6h])) >= 20
          unless
          2 * sum by (job, model) (increase(tokengap_timeouts_total{job=~".*tokengap.*", side="upstream"}[30m])) > sum by (job, model) (increase(tokengap_max_gap_seconds_count{job=~".*tokengap.*"}[30m])) - sum by (job, model) (increase(tokengap_max_gap_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[30m]))
        )
        unless (
          round(
            1 - sum by (job, model) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[30m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 30m)
              or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[30m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[30m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 30m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[30m])
              ), "result", "timeout", "", "")
            )
            / sum by (job, model) (
              max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[30m])
              unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 30m)
              or increase(tokengap_answers_total{job=~".*tokengap.*"}[30m])
              or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
              or label_replace(sum without (result) (
                max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[30m])
                unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 30m)
                or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[30m])
              ), "result", "timeout", "", "")
            ),
            1e-6
          ) >= max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
        )
      )
      * on (job, model) group_right ()
      (
        sgn(
          (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{job=~".*tokengap.*"}[30m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[30m])))
          >= on (job, model) group_left ()
          (0.75 * max by (job, model) (sum by (job, model, cause) (increase(tokengap_stall_seconds_count{job=~".*tokengap.*"}[30m])) - sum by (job, model, cause) (increase(tokengap_stall_seconds_bucket{job=~".*tokengap.*", le=~"1[.]0|1"}[30m]))) > 0)
        )
        or on (job, model)
        label_replace(group by (job, model) (tokengap_stall_seconds_count{job=~".*tokengap.*"}), "cause", "none", "", "")
      )
    for: "15m"
    labels:
      severity: "warning"
    annotations:
      summary: "{{ $value | humanizePercentage }} of streams for {{ $labels.model }} in the last 6h had a stall of over 1s. Main cause: {{ $labels.cause }}."
      runbook_url: "docs/runbook.md#tokengapfreezesslowburn"
  - alert: "TokengapUpstreamBuffering"
    expr: |-
      sum by (job, model) (rate(tokengap_streams_total{job=~".*tokengap.*", verdict="upstream_buffer"}[5m])) / sum by (job, model) (rate(tokengap_streams_total{job=~".*tokengap.*"}[5m])) > 0.1
      and
      sum by (job, model) (increase(tokengap_streams_total{job=~".*tokengap.*"}[5m])) >= 20
      unless (
        round(
          1 - sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
            ), "result", "timeout", "", "")
          )
          / sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
            ), "result", "timeout", "", "")
          ),
          1e-6
        ) >= max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
        and
        sum by (job, model) (rate(tokengap_budget_exceeded_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) / sum by (job, model) (rate(tokengap_budget_samples_total{job=~".*tokengap.*", budget="tbt_p99"}[5m])) <= 0.01
      )
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | humanizePercentage }} of streams for {{ $labels.model }} are held by a buffer between the model and the proxy. To find it, run `tokengap probe MODEL_URL HOP_URL`."
      runbook_url: "docs/runbook.md#tokengapupstreambuffering"
  - alert: "TokengapUpstreamErrors"
    expr: |-
      sum by (job, model) (rate(tokengap_requests_total{job=~".*tokengap.*", outcome=~"upstream_.*"}[5m])) / sum by (job, model) (rate(tokengap_requests_total{job=~".*tokengap.*"}[5m])) > 0.05
      and
      sum by (job, model) (increase(tokengap_requests_total{job=~".*tokengap.*"}[5m])) >= 20
      unless (
        round(
          1 - sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
            ), "result", "timeout", "", "")
          )
          / sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
            ), "result", "timeout", "", "")
          ),
          1e-6
        ) >= max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
      )
      unless
      (sum by (job, model) (increase(tokengap_answers_total{job=~".*tokengap.*", model="unknown"}[5m])) == 0 and on (job) sum by (job) (increase(tokengap_answers_total{job=~".*tokengap.*", result="good"}[5m])) > 0)
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | humanizePercentage }} of requests for {{ $labels.model }} fail upstream. Read the model server's log."
      runbook_url: "docs/runbook.md#tokengapupstreamerrors"
  - alert: "TokengapStreamsHung"
    expr: |-
      max by (job, model) (tokengap_longest_stall_seconds{job=~".*tokengap.*"}) > 30
      and
      sum by (job, model) (tokengap_stalled_streams{job=~".*tokengap.*"}) / sum by (job, model) (tokengap_active_streams{job=~".*tokengap.*"}) >= 0.1
      and
      sum by (job, model) (tokengap_hanging_requests{job=~".*tokengap.*"}) > 0
      unless (
        round(
          1 - sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*", result!="good"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result=~"good|none"}[5m])
            ), "result", "timeout", "", "")
          )
          / sum by (job, model) (
            max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            unless max_over_time(tokengap_answers_total{job=~".*tokengap.*"}[1h] offset 5m)
            or increase(tokengap_answers_total{job=~".*tokengap.*"}[5m])
            or label_replace(tokengap_hanging_requests{job=~".*tokengap.*"}, "result", "hanging", "", "")
            or label_replace(sum without (result) (
              max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
              unless max_over_time(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[1h] offset 5m)
              or increase(tokengap_timeouts_total{job=~".*tokengap.*", result="none"}[5m])
            ), "result", "timeout", "", "")
          ),
          1e-6
        ) >= max by (job, model) (tokengap_good_objective_ratio{job=~".*tokengap.*"})
        and
        sum by (job, model) (tokengap_hanging_requests{job=~".*tokengap.*"}) < 5
      )
    for: "1m"
    labels:
      severity: "critical"
    annotations:
      summary: "Streams for {{ $labels.model }} are hanging. The longest has been silent for {{ $value | humanizeDuration }}. Test the model server with `tokengap probe MODEL_URL`."
      runbook_url: "docs/runbook.md#tokengapstreamshung"
  - alert: "TokengapCallsHung"
    expr: |-
      sum by (job, model) (tokengap_hanging_unstreamed_requests{job=~".*tokengap.*"}) >= 5
    for: "1m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | printf \"%.0f\" }} requests for {{ $labels.model }} that are not streamed have waited far longer than usual. Test the model server with `tokengap probe MODEL_URL`."
      runbook_url: "docs/runbook.md#tokengapcallshung"
  - alert: "TokengapRequestsStuck"
    expr: |-
      sum by (job) (min_over_time(tokengap_waiting_requests{job=~".*tokengap.*"}[5m])) >= 3
      and
      group by (job) (tokengap_waiting_requests{job=~".*tokengap.*"} offset 5m)
      unless
      sum by (job) (rate(tokengap_hold_seconds_count{job=~".*tokengap.*"}[5m])) > 0
      unless
      sum by (job) (rate(tokengap_requests_total{job=~".*tokengap.*", outcome="ok", api!="other"}[5m])) > 0
    for: "1m"
    labels:
      severity: "critical"
    annotations:
      summary: "{{ $value | printf \"%.0f\" }} requests to {{ $labels.job }} are waiting, and upstream has answered nothing for 5m. Test the model server with `tokengap probe MODEL_URL`."
      runbook_url: "docs/runbook.md#tokengaprequestsstuck"
  - alert: "TokengapPathBuffered"
    expr: |-
      max by (job, url) (tokengap_path_buffered{job=~".*tokengap.*"}) == 1
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "A hop between the proxy and {{ $labels.url }} buffers answers. For nginx, try `proxy_buffering off`. For HAProxy, try `option http-no-delay`. For Caddy, remove `encode` from this route, or try Caddy 2.11.2 or later. For Traefik, remove the `buffering` middleware from this route. For Envoy, remove the filter that reads the whole body: ext_proc with `response_body_mode: BUFFERED`, Lua's `body()`, or a Wasm plugin."
      runbook_url: "docs/runbook.md#tokengappathbuffered"
  - alert: "TokengapPathDown"
    expr: |-
      max by (job, url) (tokengap_path_up{job=~".*tokengap.*"}) == 0
    for: "2m"
    labels:
      severity: "critical"
    annotations:
      summary: "The proxy's test request (canary) to {{ $labels.url }} fails. The admin page says why. Check the ingress, DNS and certificate."
      runbook_url: "docs/runbook.md#tokengappathdown"
  - alert: "TokengapProxyStalling"
    expr: |-
      sum by (job, instance, cause) (increase(tokengap_stall_seconds_count{job=~".*tokengap.*", cause="proxy"}[5m])) >= 10
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "The proxy at {{ $labels.instance }} itself caused {{ $value | printf \"%.0f\" }} stalls in the last 5m. Check its CPU limit and throttling."
      runbook_url: "docs/runbook.md#tokengapproxystalling"
  - alert: "TokengapDown"
    expr: |-
      max by (job, instance) (up{job=~".*tokengap.*"}) == 0
      or
      max by (job, instance) (tokengap_ready_workers{job=~".*tokengap.*"}) == 0
    for: "1m"
    labels:
      severity: "critical"
    annotations:
      summary: "The proxy at {{ $labels.instance }} cannot be scraped, or has no worker that answers."
      runbook_url: "docs/runbook.md#tokengapdown"
  - alert: "TokengapAbsent"
    expr: |-
      absent(up{job=~".*tokengap.*"})
    for: "5m"
    labels:
      severity: "critical"
    annotations:
      summary: "Prometheus has no tokengap target, so no other tokengap alert can fire."
      runbook_url: "docs/runbook.md#tokengapabsent"
  - alert: "TokengapReloadFailed"
    expr: |-
      max by (job, instance) (tokengap_config_reload_successful{job=~".*tokengap.*"}) == 0
    for: "5m"
    labels:
      severity: "warning"
    annotations:
      summary: "The proxy at {{ $labels.instance }} refused its new settings, and still uses the old ones. A restart would fail. Its standard error names the mistake."
      runbook_url: "docs/runbook.md#tokengapreloadfailed"
  - alert: "TokengapStreamsUnmeasured"
    expr: |-
      sum by (job, model) (increase(tokengap_unmeasured_streams_total{job=~".*tokengap.*"}[5m]))
      / (sum by (job, model) (increase(tokengap_unmeasured_streams_total{job=~".*tokengap.*"}[5m])) + sum by (job, model) (increase(tokengap_streams_total{job=~".*tokengap.*"}[5m])))
      > 0.1
      and
      (sum by (job, model) (increase(tokengap_unmeasured_streams_total{job=~".*tokengap.*"}[5m])) + sum by (job, model) (increase(tokengap_streams_total{job=~".*tokengap.*"}[5m]))) >= 20
    for: "5m"
    labels:
      severity: "warning"
    annotations:
      summary: "{{ $value | humanizePercentage }} of streams for {{ $labels.model }} are forwarded but not measured. The admin page says why."
      runbook_url: "docs/runbook.md#tokengapstreamsunmeasured"
