server: {host: 0.0.0.0, port: 4080, drain: 60s}
keys:
  - {name: me, key: "${STOKER_KEY}", admin: true}
  - {name: prometheus, key: "${SCRAPE_KEY}", metrics: true, routes: []}  # may ask no model
backends:
  local:
    engine: llama.cpp
    model: hf:unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M  # about 2.5 GB, fetched into the volume
    context: 16384
