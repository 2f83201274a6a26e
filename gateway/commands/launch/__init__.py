"""`stoker launch`: a coding agent, run through Stoker."""
