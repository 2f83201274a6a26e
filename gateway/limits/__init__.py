"""How fast each key may ask: what it has used, and the limiter that admits its requests."""
