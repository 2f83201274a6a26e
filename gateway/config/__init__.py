"""The policy file: its model, how it is read, and how changes to it are noticed."""
