"""Sandboxes: what an executor must do, how one is chosen and how it is checked."""
