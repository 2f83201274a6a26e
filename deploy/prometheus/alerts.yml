# Every replica reports the whole ledger, so each figure is summed within a replica and one replica is taken.
groups:
  - name: stoker
    rules:
      - record: backend:stoker_reported_tokens:max
        expr: max without (instance) (sum by (job, instance, window, backend) (stoker_report_reported_tokens))
      - record: backend:stoker_hit_rate:ratio
        expr: |
          max without (instance) (sum by (job, instance, window, backend) (stoker_report_cached_tokens))
          / backend:stoker_reported_tokens:max
      - record: route:stoker_judged:max
        expr: max without (instance) (sum by (job, instance, window, route) (stoker_report_judged))
      # Infinite when money was spent and nothing accepted, which is the worst jump of all.
      - record: route:stoker_cost_per_accepted_usd:ratio
        expr: |
          max without (instance) (sum by (job, instance, window, route) (stoker_report_judged_cost_usd))
          / max without (instance) (sum by (job, instance, window, route) (stoker_report_accepted))

      - alert: StokerHitRateCollapsed
        expr: |
          backend:stoker_hit_rate:ratio{window="1h"}
            < ignoring (window) (backend:stoker_hit_rate:ratio{window="7d"} > 0.2) / 2
          and ignoring (window) backend:stoker_reported_tokens:max{window="1h"} >= 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} hit {{ $value | humanizePercentage }} in the last hour, under half its week's rate."
          description: "`stoker report --days 1` names the most expensive misses and their fixes."

      - alert: StokerCostPerAcceptedJumped
        expr: |
          route:stoker_cost_per_accepted_usd:ratio{window="1h"}
            > ignoring (window) route:stoker_cost_per_accepted_usd:ratio{window="7d"} * 2
          and ignoring (window) route:stoker_judged:max{window="1h"} >= 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "An accepted result on {{ $labels.route }} cost over twice as much in the last hour as in the week."
          description: The Cost dashboard shows whether acceptance fell or traffic moved.

      - alert: StokerTargetMissed
        expr: max by (job, route) (stoker_target_missed) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nothing that may serve {{ $labels.route }} meets its min_acceptance."
          description: The best backend serves. `stoker report` names the tasks; check too that no budget is spent.

      - alert: StokerBudgetNearlySpent
        expr: max by (job, key, per) (stoker_budget_spent_usd / stoker_budget_usd) >= 0.9
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the {{ $labels.per }}''s budget for {{ or $labels.key "all keys" }} is spent.'
          description: When it is gone, only local backends serve.

      - alert: StokerBackendDown
        expr: max by (job, backend) (stoker_backend_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No Stoker can use {{ $labels.backend }}."
          description: "`GET /stoker/status` has its last error."

      - alert: StokerLedgerUnwritable
        expr: min by (job) (stoker_ledger_writable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Stoker cannot write to its database.
          description: Records wait in memory, and budgeted spending has stopped. Stoker's log has the cause.

      # Without the next two, the ones above would fall silent just when things are worst.
      - alert: StokerLedgerUnreadable
        expr: min by (job) (stoker_ledger_readable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Stoker cannot read its database.
          description: The ledger's totals are missing, so the alerts on hit rate and cost cannot fire.

      - alert: StokerDown
        expr: absent(up{job="stoker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Stoker answers a scrape.
          description: It is not running, or Prometheus's key is wrong or lacks `metrics`.
