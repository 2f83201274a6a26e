"""A request's way from its body to its record. Start with `serve.py`, and then `executor.py`."""
