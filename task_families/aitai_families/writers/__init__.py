"""The data generators of the reference jobs for tasks of the kind `write`, one for each family.

A writer is copied into its job, and runs in the sandbox. It knows only the task's brief, as an
agent does: it imports nothing from its family, and has its own names and sentences.
"""
