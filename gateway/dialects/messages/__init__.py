"""Anthropic Messages: relayed to Anthropic, and translated through chat for every other backend."""
