"""Cloud providers: relayed natively where they speak the dialect, and through litellm elsewhere."""
