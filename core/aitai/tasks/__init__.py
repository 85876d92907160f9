"""A task with its hidden items, and the rules that answer those blindly."""
