# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a hub that is well raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="changehub"}', values: 1x60 }
      - { series: 'changehub_tenant_up{tenant="a"}', values: 1x60 }
      - { series: 'changehub_disk_low{tenant="a"}', values: 0x60 }
      - { series: 'changehub_disk_free_bytes', values: 9e9x60 }
      - { series: 'changehub_stored_bytes{tenant="a"}', values: 500x60 }
      - { series: 'changehub_stored_quota_bytes{tenant="a"}', values: 0x60 }
      - { series: 'changehub_refused_requests_total{tenant="a"}', values: 0x55 1x5 }
      - { series: 'changehub_commit_duration_seconds_bucket{tenant="a",le="1"}', values: 0+100x60 }
      - { series: 'changehub_commit_duration_seconds_bucket{tenant="a",le="+Inf"}', values: 0+100x60 }
      - { series: 'changehub_subscriber_oldest_age_seconds{tenant="a",subscriber="s"}', values: 30x60 }
      - { series: 'changehub_subscriber_dead_letters{tenant="a",subscriber="s"}', values: 0x60 }
      - { series: 'changehub_subscriber_paused{tenant="a",subscriber="s"}', values: 0x50 1x10 }
      - { series: 'changehub_subscriber_problem{tenant="a",subscriber="s"}', values: 0x55 1x5 }
      - { series: 'changehub_subscriber_expired_total{tenant="a",subscriber="s"}', values: 7x60 }
    promql_expr_test:
      - expr: count by (alertname, subscriber) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []

  - name: each trouble of the hub raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="changehub"}', values: 0x60 }
      - { series: 'changehub_tenant_up{tenant="b"}', values: 0x60 }
      - { series: 'changehub_disk_low{tenant="a"}', values: 1x60 }
      - { series: 'changehub_disk_low{tenant="c"}', values: 1x60 }
      - { series: 'changehub_disk_free_bytes', values: 9e9-5e7x60 }
      - { series: 'changehub_stored_bytes{tenant="a"}', values: 95x60 }
      - { series: 'changehub_stored_quota_bytes{tenant="a"}', values: 100x60 }
      - { series: 'changehub_refused_requests_total{tenant="a"}', values: 0+1x60 }
      - { series: 'changehub_commit_duration_seconds_bucket{tenant="a",le="1"}', values: 0+90x60 }
      - { series: 'changehub_commit_duration_seconds_bucket{tenant="a",le="5"}', values: 0+100x60 }
      - { series: 'changehub_commit_duration_seconds_bucket{tenant="a",le="+Inf"}', values: 0+100x60 }
    promql_expr_test:
      - expr: count by (alertname, subscriber) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="ChangehubDown"}', value: 1 }
          - { labels: '{alertname="ChangehubTenantDown"}', value: 1 }
          - { labels: '{alertname="ChangehubDiskFull"}', value: 1 }
          - { labels: '{alertname="ChangehubDiskFilling"}', value: 1 }
          - { labels: '{alertname="ChangehubQuotaNearlyUsed"}', value: 1 }
          - { labels: '{alertname="ChangehubPublishingRefused"}', value: 1 }
          - { labels: '{alertname="ChangehubCommitsSlow"}', value: 1 }

  - name: each trouble of a subscriber raises one alert
    interval: 1m
    input_series:
      - { series: 'changehub_subscriber_oldest_age_seconds{tenant="a",subscriber="away"}', values: 0+60x60 }
      - { series: 'changehub_subscriber_problem{tenant="a",subscriber="away"}', values: 1x60 }
      - { series: 'changehub_subscriber_oldest_age_seconds{tenant="a",subscriber="paused"}', values: 0+60x60 }
      - { series: 'changehub_subscriber_paused{tenant="a",subscriber="paused"}', values: 1x60 }
      - { series: 'changehub_subscriber_dead_letters{tenant="a",subscriber="rejects"}', values: 3x60 }
      - { series: 'changehub_subscriber_problem{tenant="a",subscriber="rejects"}', values: 1x60 }
      - { series: 'changehub_subscriber_problem{tenant="a",subscriber="misspelt"}', values: 1x60 }
      - { series: 'changehub_subscriber_expired_total{tenant="a",subscriber="late"}', values: 0+1x60 }
    promql_expr_test:
      - expr: count by (alertname, subscriber) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="ChangehubBacklogOld",subscriber="away"}', value: 1 }
          - { labels: '{alertname="ChangehubPaused",subscriber="paused"}', value: 1 }
          - { labels: '{alertname="ChangehubDeadLetters",subscriber="rejects"}', value: 1 }
          - { labels: '{alertname="ChangehubProblem",subscriber="misspelt"}', value: 1 }
          - { labels: '{alertname="ChangehubEventsExpired",subscriber="late"}', value: 1 }
