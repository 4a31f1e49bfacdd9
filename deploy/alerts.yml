# Alert rules for Prometheus. They expect the hub's job to be named "changehub". See docs/metrics.md.
groups:
  - name: changehub
    rules:
      - alert: ChangehubDown
        expr: up{job="changehub"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The hub at {{ $labels.instance }} cannot be scraped. Check that it runs, and that the token is in force."

      - alert: ChangehubTenantDown
        expr: changehub_tenant_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The tenant {{ $labels.tenant }} cannot be opened. The hub's log says why."

      - alert: ChangehubDiskFull
        expr: max without (tenant) (changehub_disk_low) == 1
        labels: { severity: critical }
        annotations:
          summary: "The disk is nearly full, so publishing is refused. Free some space, or let the consumers catch up."

      - alert: ChangehubDiskFilling
        expr: predict_linear(changehub_disk_free_bytes[1h], 4 * 3600) < 256 * 1024 * 1024
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The disk will be full within four hours. Look for a growing backlog."

      - alert: ChangehubQuotaNearlyUsed
        expr: changehub_stored_bytes / (changehub_stored_quota_bytes > 0) > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The tenant {{ $labels.tenant }} has used over 90% of its disk quota."

      - alert: ChangehubPublishingRefused
        expr: rate(changehub_refused_requests_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Publishers of {{ $labels.tenant }} keep being refused. Their errors name the cause."

      - alert: ChangehubCommitsSlow
        expr: histogram_quantile(0.99, rate(changehub_commit_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Publishers of {{ $labels.tenant }} wait over a second for an answer. Check the disk and the rate quota."

      - alert: ChangehubBacklogOld
        expr: changehub_subscriber_oldest_age_seconds > 600 unless changehub_subscriber_paused == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "An event has waited over ten minutes for {{ $labels.subscriber }}. Its problem says why."

      - alert: ChangehubDeadLetters
        expr: changehub_subscriber_dead_letters > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }} has dead letters. Redrive or discard them."

      - alert: ChangehubPaused
        expr: changehub_subscriber_paused == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }} has been paused for half an hour, and its journal goes on filling."

      # What the others do not catch, such as a condition that never matches.
      - alert: ChangehubProblem
        expr: >
          changehub_subscriber_problem == 1
          unless changehub_subscriber_dead_letters > 0
          unless changehub_subscriber_oldest_age_seconds > 600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }} has had a problem for a quarter of an hour. The console says which."

      - alert: ChangehubEventsExpired
        expr: increase(changehub_subscriber_expired_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events expired before {{ $labels.subscriber }} got them."
