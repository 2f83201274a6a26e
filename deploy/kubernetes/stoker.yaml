server: {host: 0.0.0.0, port: 4080, drain: 60s}
database: postgresql://stoker:${POSTGRES_PASSWORD}@postgres/stoker
keys:
  - {name: admin, key: "${STOKER_KEY}", admin: true}
  - {name: prometheus, key: "${SCRAPE_KEY}", metrics: true, routes: []}  # may ask no model
backends:
  agents:
    engine: sglang
    # Each pod by name, not a Service: Stoker picks the one that holds the prefix.
    url: ["http://sglang-0.sglang:30000", "http://sglang-1.sglang:30000"]
    api_key: ${SGLANG_KEY}
    price: {per_hour: 2}  # what one GPU costs you
