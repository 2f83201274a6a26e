"""Two HTTP clients behind `backends.relay`: a lean one for engines nearby, and aiohttp for TLS and proxies."""
