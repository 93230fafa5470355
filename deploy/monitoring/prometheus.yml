# The alerts and the dashboard expect these two job names, and one cluster in each Prometheus.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: berth-controller
    static_configs:
      - targets: ["ctl1:7401", "ctl2:7401", "ctl3:7401"]
  - job_name: berth-agent
    static_configs:
      - targets: ["gpu01:7402"]
