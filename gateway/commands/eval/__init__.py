"""`stoker eval`: labelled examples, tried on each backend of a route."""
