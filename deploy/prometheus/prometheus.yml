global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each ledger: its targets are taken for replicas.
  - job_name: stoker
    authorization: {credentials_file: /run/secrets/scrape_key}
    static_configs:
      - targets: ["stoker:4080"]
