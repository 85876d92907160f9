"""Choosing the executor that confines job code."""
