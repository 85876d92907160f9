"""The run folder: a SQLite database, and files beside it."""
