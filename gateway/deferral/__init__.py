"""Deferred tools: the model is shown the few that fit, and searches for the rest."""
