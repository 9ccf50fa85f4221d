# Alerts show in Alertmanager's own page. To be paged, give the receiver a webhook_configs or the like.
route:
  receiver: on-call
  group_by: [job, model]

receivers:
  - name: on-call
