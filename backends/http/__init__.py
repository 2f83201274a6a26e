"""HTTP as upstreams speak it: the client, addresses, pauses and server-sent events."""
