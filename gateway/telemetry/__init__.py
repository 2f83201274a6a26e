"""What `stoker serve` tells of each request as it goes: a line of the access log, and spans."""
