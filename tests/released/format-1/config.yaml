keys:
  - {name: boss, key: boss-key-0123456789abcdef, admin: true}
  - {name: team, key: team-key-0123456789abcdef, budget: {usd: 2, per: week}}
budget: {usd: 5, per: month}
backends:
  small: {engine: openai-compatible, url: LOCAL_URL, local: true, model: scripted, context: 8192}
  big: {engine: cloud, model: openai/big, url: PAID_URL, api_key: sk-up, price: {input: 3, output: 15, cache_read: 0.3}}
routes:
  auto: {backends: [small, big]}
  strict: {backends: [small, big], checks: [complete, {regex: Hello}]}
  audited: {backends: [small], checks: [{audit: big, share: 1}]}
