apiVersion: 1
providers:
  - name: tillerd
    type: file
    options:
      path: /etc/grafana/dashboards
