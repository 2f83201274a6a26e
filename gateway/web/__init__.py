"""HTTP: the front door, the endpoints beside inference, and the server that runs them."""
