# Stoker, Prometheus and Grafana on this machine's loopback. The three secrets go in .env: see docs/deploy.md.
name: stoker

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  stoker:
    <<: *confined
    build: ../..
    image: stoker:0.1.0
    init: true
    read_only: true
    tmpfs: [/tmp]
    stop_grace_period: 90s  # server.drain, and time for an engine to save its cache
    environment:
      STOKER_KEY: ${STOKER_KEY:?put it in .env, as docs/deploy.md shows}
      SCRAPE_KEY: ${SCRAPE_KEY:?put it in .env, as docs/deploy.md shows}
    ports: ["127.0.0.1:4080:4080"]
    volumes:
      - ./config:/etc/stoker:ro  # the folder, since a mounted file does not follow an editor's save
      - stoker:/data

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    secrets: [scrape_key]  # and no port: it has no password, and holds every key's name and spend
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put it in .env, as docs/deploy.md shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cost.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  scrape_key: {environment: SCRAPE_KEY}

volumes:
  stoker:
  prometheus:
  grafana:
