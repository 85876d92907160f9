"""Contract suites for the four kinds of plugin, for use in any test runner.

Each runs the real thing, and raises AssertionError with the rule that it broke.
"""

from aitai.testing.backend import check_gpu_backend
from aitai.testing.policy import check_policy_trainer
from aitai.testing.wrapped import check_sandbox_executor, check_task_family

__all__ = [
    "check_gpu_backend",
    "check_policy_trainer",
    "check_sandbox_executor",
    "check_task_family",
]
