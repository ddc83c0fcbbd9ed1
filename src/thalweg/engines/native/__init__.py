"""A compiler from graphs to vectorised, threaded machine code."""
