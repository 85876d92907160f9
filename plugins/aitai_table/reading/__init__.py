"""Reads a table of inputs and targets from CSV, TSV, JSON, JSON Lines or xlsx."""
