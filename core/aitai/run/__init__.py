"""A run: the outer loop and what surrounds it."""
