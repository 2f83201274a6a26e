# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: a collapse fires once for two replicas; a steady, a quiet and an always cold backend do not
    interval: 1m
    input_series:
      - {series: 'stoker_report_reported_tokens{instance="a",backend="broken",window="1h"}', values: 2e5x20}
      - {series: 'stoker_report_reported_tokens{instance="b",backend="broken",window="1h"}', values: 2e5x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="broken",window="1h"}', values: 2e4x20}
      - {series: 'stoker_report_cached_tokens{instance="b",backend="broken",window="1h"}', values: 2e4x20}
      - {series: 'stoker_report_reported_tokens{instance="a",backend="broken",window="7d"}', values: 1e7x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="broken",window="7d"}', values: 9e6x20}

      - {series: 'stoker_report_reported_tokens{instance="a",backend="steady",window="1h"}', values: 2e5x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="steady",window="1h"}', values: 1e5x20}
      - {series: 'stoker_report_reported_tokens{instance="a",backend="steady",window="7d"}', values: 1e7x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="steady",window="7d"}', values: 9e6x20}

      # Enough tokens only if the replicas were added up.
      - {series: 'stoker_report_reported_tokens{instance="a",backend="quiet",window="1h"}', values: 6e4x20}
      - {series: 'stoker_report_reported_tokens{instance="b",backend="quiet",window="1h"}', values: 6e4x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="quiet",window="1h"}', values: 0x20}
      - {series: 'stoker_report_reported_tokens{instance="a",backend="quiet",window="7d"}', values: 1e7x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="quiet",window="7d"}', values: 9e6x20}

      - {series: 'stoker_report_reported_tokens{instance="a",backend="cold",window="1h"}', values: 2e5x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="cold",window="1h"}', values: 0x20}
      - {series: 'stoker_report_reported_tokens{instance="a",backend="cold",window="7d"}', values: 1e7x20}
      - {series: 'stoker_report_cached_tokens{instance="a",backend="cold",window="7d"}', values: 5e5x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: StokerHitRateCollapsed, exp_alerts: []}
      - eval_time: 15m
        alertname: StokerHitRateCollapsed
        exp_alerts:
          - exp_labels: {backend: broken, severity: warning}
            exp_annotations:
              summary: broken hit 10% in the last hour, under half its week's rate.
              description: "`stoker report --days 1` names the most expensive misses and their fixes."

  - name: a costlier result fires, and so does none at all; a small rise and a few verdicts do not
    interval: 1m
    input_series:
      - {series: 'stoker_report_judged{route="costlier",window="1h"}', values: 20x20}
      - {series: 'stoker_report_accepted{route="costlier",window="1h"}', values: 10x20}
      - {series: 'stoker_report_judged_cost_usd{route="costlier",window="1h"}', values: 3x20}
      - {series: 'stoker_report_accepted{route="costlier",window="7d"}', values: 1000x20}
      - {series: 'stoker_report_judged_cost_usd{route="costlier",window="7d"}', values: 100x20}

      - {series: 'stoker_report_judged{route="hopeless",window="1h"}', values: 20x20}
      - {series: 'stoker_report_accepted{route="hopeless",window="1h"}', values: 0x20}
      - {series: 'stoker_report_judged_cost_usd{route="hopeless",window="1h"}', values: 1x20}
      - {series: 'stoker_report_accepted{route="hopeless",window="7d"}', values: 1000x20}
      - {series: 'stoker_report_judged_cost_usd{route="hopeless",window="7d"}', values: 100x20}

      - {series: 'stoker_report_judged{route="steady",window="1h"}', values: 20x20}
      - {series: 'stoker_report_accepted{route="steady",window="1h"}', values: 20x20}
      - {series: 'stoker_report_judged_cost_usd{route="steady",window="1h"}', values: 3x20}
      - {series: 'stoker_report_accepted{route="steady",window="7d"}', values: 1000x20}
      - {series: 'stoker_report_judged_cost_usd{route="steady",window="7d"}', values: 100x20}

      - {series: 'stoker_report_judged{route="few",window="1h"}', values: 3x20}
      - {series: 'stoker_report_accepted{route="few",window="1h"}', values: 1x20}
      - {series: 'stoker_report_judged_cost_usd{route="few",window="1h"}', values: 3x20}
      - {series: 'stoker_report_accepted{route="few",window="7d"}', values: 1000x20}
      - {series: 'stoker_report_judged_cost_usd{route="few",window="7d"}', values: 100x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: StokerCostPerAcceptedJumped, exp_alerts: []}
      - eval_time: 15m
        alertname: StokerCostPerAcceptedJumped
        exp_alerts:
          - exp_labels: {route: costlier, severity: warning}
            exp_annotations:
              summary: An accepted result on costlier cost over twice as much in the last hour as in the week.
              description: The Cost dashboard shows whether acceptance fell or traffic moved.
          - exp_labels: {route: hopeless, severity: warning}
            exp_annotations:
              summary: An accepted result on hopeless cost over twice as much in the last hour as in the week.
              description: The Cost dashboard shows whether acceptance fell or traffic moved.

  - name: a budget fires at nine tenths and clears with its period; a budget of nothing never fires
    interval: 1m
    input_series:
      - {series: 'stoker_budget_usd{instance="a",per="day"}', values: 10x2}
      - {series: 'stoker_budget_usd{instance="b",per="day"}', values: 10x2}
      - {series: 'stoker_budget_spent_usd{instance="a",per="day"}', values: 8 9.5 0}
      - {series: 'stoker_budget_spent_usd{instance="b",per="day"}', values: 8 9.4 0}
      - {series: 'stoker_budget_usd{instance="a",key="free",per="day"}', values: 0x2}
      - {series: 'stoker_budget_spent_usd{instance="a",key="free",per="day"}', values: 0x2}
    alert_rule_test:
      - {eval_time: 0m, alertname: StokerBudgetNearlySpent, exp_alerts: []}
      - eval_time: 1m
        alertname: StokerBudgetNearlySpent
        exp_alerts:
          - exp_labels: {per: day, severity: warning}
            exp_annotations:
              summary: 95% of the day's budget for all keys is spent.
              description: When it is gone, only local backends serve.
      - {eval_time: 2m, alertname: StokerBudgetNearlySpent, exp_alerts: []}

  - name: a backend is down when it stays down for every replica
    interval: 1m
    input_series:
      - {series: 'stoker_backend_up{instance="a",backend="dead"}', values: 1 0 0 0 0}
      - {series: 'stoker_backend_up{instance="b",backend="dead"}', values: 1 0 0 0 0}
      - {series: 'stoker_backend_up{instance="a",backend="restarting"}', values: 1 0 1 0 0}
      - {series: 'stoker_backend_up{instance="a",backend="reachable"}', values: 0x4}
      - {series: 'stoker_backend_up{instance="b",backend="reachable"}', values: 1x4}
    alert_rule_test:
      - {eval_time: 2m, alertname: StokerBackendDown, exp_alerts: []}
      - eval_time: 4m
        alertname: StokerBackendDown
        exp_alerts:
          - exp_labels: {backend: dead, severity: critical}
            exp_annotations:
              summary: No Stoker can use dead.
              description: "`GET /stoker/status` has its last error."

  - name: a database outage fires and a restart of it does not
    interval: 1m
    input_series:
      - {series: 'stoker_ledger_readable{job="stoker"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: StokerLedgerUnreadable, exp_alerts: []}
      - eval_time: 5m
        alertname: StokerLedgerUnreadable
        exp_alerts:
          - exp_labels: {job: stoker, severity: critical}
            exp_annotations:
              summary: Stoker cannot read its database.
              description: The ledger's totals are missing, so the alerts on hit rate and cost cannot fire.

  - name: one replica that cannot write fires until it can; a moment's failure does not
    interval: 1m
    input_series:
      - {series: 'stoker_ledger_writable{job="stoker",instance="a"}', values: 1 0 1 0 0 0 1}
      - {series: 'stoker_ledger_writable{job="stoker",instance="b"}', values: 1x6}
    alert_rule_test:
      - {eval_time: 3m, alertname: StokerLedgerUnwritable, exp_alerts: []}
      - eval_time: 5m
        alertname: StokerLedgerUnwritable
        exp_alerts:
          - exp_labels: {job: stoker, severity: critical}
            exp_annotations:
              summary: Stoker cannot write to its database.
              description: Records wait in memory, and budgeted spending has stopped. Stoker's log has the cause.
      - {eval_time: 6m, alertname: StokerLedgerUnwritable, exp_alerts: []}

  - name: a target that stays missed fires, for its route alone; a short dip does not
    interval: 1m
    input_series:
      - {series: 'stoker_target_missed{job="stoker",instance="a",route="auto"}', values: 1 1 0 2x12}
      - {series: 'stoker_target_missed{job="stoker",instance="b",route="auto"}', values: 1 1 0 2x12}
      - {series: 'stoker_target_missed{job="stoker",instance="a",route="other"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 11m, alertname: StokerTargetMissed, exp_alerts: []}
      - eval_time: 14m
        alertname: StokerTargetMissed
        exp_alerts:
          - exp_labels: {job: stoker, route: auto, severity: warning}
            exp_annotations:
              summary: Nothing that may serve auto meets its min_acceptance.
              description: The best backend serves. `stoker report` names the tasks; check too that no budget is spent.

  - name: Stoker is down when its last replica is
    interval: 1m
    input_series:
      - {series: 'up{job="stoker",instance="a"}', values: 0x7}
      - {series: 'up{job="stoker",instance="b"}', values: 1 1 1 1 0 0 0 0}
    alert_rule_test:
      - {eval_time: 3m, alertname: StokerDown, exp_alerts: []}
      - eval_time: 7m
        alertname: StokerDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Stoker answers a scrape.
              description: It is not running, or Prometheus's key is wrong or lacks `metrics`.
