"""Checks that need nothing but the answer. Those that call out, `http` and `audit`, are the gateway's."""
