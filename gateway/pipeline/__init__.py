"""A request's way through the gateway. Start at `serve`: every other module here is a step that it calls."""
