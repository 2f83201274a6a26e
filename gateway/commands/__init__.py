"""What each command does. `gateway.cli` imports one only when it is run, to keep start-up short."""
