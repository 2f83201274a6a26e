"""The OpenAI Responses API: relayed where the provider speaks it, and translated through chat elsewhere."""
