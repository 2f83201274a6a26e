"""Launched engines share the memory of one machine."""
