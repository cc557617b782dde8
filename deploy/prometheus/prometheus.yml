# Merge this file into your own Prometheus configuration. The alerts and the dashboard rely on the
# name of the scrape job.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: shardkeep
    scrape_interval: 15s
    authorization:
      credentials_file: /etc/shardkeep/read-token
    static_configs:
      - targets: ["localhost:7421"]

    # In Kubernetes, use this in place of static_configs. Debian's build of Prometheus lacks it.
    #
    # kubernetes_sd_configs:
    #   - role: endpoints
    # relabel_configs:
    #   - action: keep
    #     source_labels:
    #       - __meta_kubernetes_service_label_app_kubernetes_io_name
    #       - __meta_kubernetes_endpoint_port_name
    #     regex: shardkeep;http
    #   - source_labels: [__meta_kubernetes_service_name, __meta_kubernetes_namespace]
    #     separator: .
    #     target_label: instance
