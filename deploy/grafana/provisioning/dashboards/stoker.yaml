apiVersion: 1
providers:
  - name: Stoker
    folder: Stoker
    type: file
    options: {path: /etc/grafana/dashboards}
