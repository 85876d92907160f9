"""The programs that run a job's code inside the sandbox. They import nothing of aitai."""
