"""The `local` backend, which trains jobs on this machine."""
