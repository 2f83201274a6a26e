"""Where a model's weights and KV cache go on this machine, and how fast that will be."""
