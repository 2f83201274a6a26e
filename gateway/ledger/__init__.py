"""The accounts on disk: one record for each request, and what budgets have spent. Never any prompt or answer text."""
