"""Fill-in-the-middle: llama.cpp's /infill, and `suffix` on plain completions."""
