"""Wire formats. Nothing outside this package knows what a request, an answer or an event looks like."""
