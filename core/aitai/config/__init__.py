"""From TOML to typed options."""
