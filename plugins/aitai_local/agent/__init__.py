"""The `local` policy trainer, and the agents that ship with it."""
