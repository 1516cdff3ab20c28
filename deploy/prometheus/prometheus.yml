global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # The alert rules expect this job name. Outside Compose the target is 127.0.0.1:9810.
  - job_name: tillerd
    static_configs:
      - targets: [tillerd:9810]
