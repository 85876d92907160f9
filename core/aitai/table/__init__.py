"""A model for the user's own table: what `aitai train` does."""
