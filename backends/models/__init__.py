"""Turning a backend's `model` setting into a GGUF file on this machine, and reading what that file holds."""
