"""Prometheus metrics: this process's traffic, and the ledger's totals."""
