# yaml-language-server: $schema=./config.schema.json
#
# Copy this file to stoker.yaml, keep the backends that you have, and run `stoker check`.
# Stoker reloads it on every save. docs/config.md lists every setting.

server:
  host: 127.0.0.1                # any other address needs `keys`
  port: 4080

# With no keys, Stoker is open to programs on this machine, and only to them.
# keys:
#   - {name: me, key: "${MY_KEY}", admin: true}
#   - {name: ci, key: "${CI_KEY}", routes: [auto], budget: {usd: 5, per: day}}
#   - {name: prometheus, key: "${SCRAPE_KEY}", metrics: true, routes: []}

budget: {usd: 100, per: month}   # caps what is billed by the token, over all keys

backends:
  # A mixture-of-experts model on a laptop. Stoker downloads it, launches llama.cpp,
  # and keeps in RAM the experts that do not fit on the GPU.
  laptop:
    engine: llama.cpp
    model: hf:Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M   # or a path to a GGUF file
    context: 32768
    vram: 5GiB                   # default: what is free
    idle_unload: 15m             # give the memory back when nothing is asked
    price: {per_hour: 0.05}      # what an hour of this machine is worth to you

  # SGLang reuses long prefixes well, which suits agents and batches.
  # Remove `url` and Stoker launches it; give a list of URLs for replicas.
  agents:
    engine: sglang
    model: Qwen/Qwen3-8B
    url: http://127.0.0.1:30000
    price: {per_hour: 0.40}

  # Cloud models go by litellm's names, and are priced from its table.
  haiku:
    engine: cloud
    model: anthropic/claude-haiku-4-5
    api_key: ${ANTHROPIC_API_KEY}

  sonnet:
    engine: cloud
    model: anthropic/claude-sonnet-5-5
    api_key: ${ANTHROPIC_API_KEY}
    prior_acceptance: 0.9        # the share of its answers that you expect to accept; default 0.8
    # price: {input: 3, output: 15}   # USD per million tokens, if yours differ from the table

  # docs/backends.md has an entry for each other server and provider.
  # router:
  #   engine: cloud
  #   model: openrouter/qwen/qwen3-coder
  #   api_key: ${OPENROUTER_API_KEY}
  #   price: {input: 0.3, output: 1.2}
  #   headers: {x-title: stoker}
  #   extra_body: {provider: {zdr: true}}   # merged into every request

routes:
  # Clients ask for the model `auto`. A backend's name works too, with no fallback.
  auto:
    backends: [laptop, agents, haiku, sonnet]
    aliases: ["claude-*", "gpt-*"]   # for clients whose model name is hard to change
    strategy: cost               # cheapest accepted answer first; `ordered` tries them as listed
    on_overflow: spill           # a prompt too long for the local backends goes to a larger one
    checks: [complete, json, tool_calls]   # add your own: {regex: …}, {http: URL}, {audit: sonnet, share: 0.05}
    rules:
      # The first `use` that matches narrows the choice.
      - {when: {shape: [agent, batch]}, use: [agents, haiku, sonnet]}
      # A `local_only` that matches always applies. `task` is the x-stoker-task header.
      - {when: {task: private}, local_only: true}

cache:
  repair: true                   # put shuffled tools back in order; place Anthropic's breakpoints
  move_volatile: false           # move a clock or an id from the system prompt to the end
  keep_warm: false               # pay for Claude's one-hour entries, or refreshes, where that is cheaper
  persist: false                 # keep llama.cpp's cache, and so your prompts, on disk across restarts
