"""The deadlines that the pool enforces. Quotes are sums of these, which makes them bounds."""

TRAIN_OVERHEAD_SECONDS = 900
"""Beside its training time, a job may take this long to start prime-rl and fetch the adapter."""

GENERATE_SECONDS = 600

HOLD_SECONDS = 15
"""How long a machine that trained a job waits for that episode's hidden prompts."""

SELF_TEST_SECONDS = 600
"""For each base model."""

MAX_FAILED_BOOTS = 5
"""After this many in a row, one more machine is tried for each poolful of jobs trained."""
