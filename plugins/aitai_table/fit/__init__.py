"""Supervised training on a table of examples, in this process, and the models that it gives."""
