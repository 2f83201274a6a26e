"""Getting llama.cpp: which build runs, where it comes from, and what it says of itself."""
