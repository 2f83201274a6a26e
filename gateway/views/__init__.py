"""What users are shown: the status, an explanation, the report and a replay. Each is also its JSON."""
