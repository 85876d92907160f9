"""A job: its files, its config, its validation and the channel to its code."""
