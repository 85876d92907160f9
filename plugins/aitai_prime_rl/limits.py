"""The deadlines that the pool enforces. Quotes are sums of these, which makes them bounds."""

TRAIN_OVERHEAD_SECONDS = 900
"""Beside its training time, a job may take this long to load, start and fetch its adapter."""

LOAD_SECONDS = 120
"""The part of that overhead in which the job's own code must list its tasks."""

END_SECONDS = 30
"""The part of that overhead in which the machine must stop the job's trainer."""

GENERATE_SECONDS = 600

HOLD_SECONDS = 15
"""How long a machine that trained a job waits for that episode's hidden prompts."""

SELF_TEST_SECONDS = 600
"""For each base model."""

MAX_FAILED_BOOTS = 5
"""After this many in a row, one more machine is tried for each poolful of jobs trained."""
