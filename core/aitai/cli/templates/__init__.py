"""What `aitai family new` and `aitai plugin new` write, with the user's names put in."""
