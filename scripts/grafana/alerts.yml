# Prometheus alerting rules for `lwlockstat record --listen`. Adjust the thresholds to your servers.
groups:
  - name: lwlockstat
    rules:
      - alert: LWLockWaitStuck
        expr: max without (accuracy) (lwlockstat_oldest_wait_seconds) > 10
        labels:
          severity: critical
        annotations:
          summary: "A process on {{ $labels.instance }} has waited over 10 s for {{ $labels.lock }}"
          description: "Run `lwlockstat snapshot` there to find the holder."
      - alert: LWLockContended
        expr: >-
          sum by (job, instance, lock) (rate(lwlockstat_wait_seconds_total[5m]))
          / on (job, instance) group_left () (rate(lwlockstat_traced_seconds_total[5m]) > 0) > 4
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "More than 4 processes on {{ $labels.instance }} wait for {{ $labels.lock }}"
          description: "Run `lwlockstat report --table findings` on the capture for the cause."
      - alert: LwlockstatLosingEvents
        expr: increase(lwlockstat_lost_events_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "lwlockstat on {{ $labels.instance }} loses events ({{ $labels.reason }})"
