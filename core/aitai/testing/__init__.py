"""Contract suites for the four kinds of plugin, for use in any test runner.

Each runs the real thing, and raises AssertionError with the rule that it broke. The rules come
from the hook `aitai_checks`.
"""

from collections.abc import Callable, Collection

from aitai.api import run_checks
from aitai.blocking import block_on
from aitai.hookspecs import Kind
from aitai.types.backend import Backend
from aitai.types.policy import Policy
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Family

__all__ = [
    "check_gpu_backend",
    "check_policy_trainer",
    "check_sandbox_executor",
    "check_task_family",
]


def check_gpu_backend(
    create: Callable[[], Backend], *, model: str, job_tables: Collection[str] = ()
) -> None:
    """Trains a few tiny jobs on `model`, which can be tiny too: random weights will do.

    Give the `job_tables` of the backend's `Plugin`: with "sft", a supervised job is among them.
    """
    block_on(_require("gpu_backend", {"create": create, "model": model, "job_tables": job_tables}))


def check_policy_trainer(
    create: Callable[[], Policy], *, model: str, max_drift: float = 0.05
) -> None:
    """`model` is the base model that the task names, not the agent's own.

    `max_drift` is how far log-probabilities may differ between sampling and training, on average.
    A policy that only samples is held to the rules of sampling alone.
    """
    block_on(_require("policy_trainer", {"create": create, "model": model, "max_drift": max_drift}))


def check_sandbox_executor(create: Callable[[], SandboxExecutor]) -> None:
    """Its code aims only at files, listeners and processes that the suite makes."""
    block_on(_require("sandbox_executor", create()))


def check_task_family(create: Callable[[], Family]) -> None:
    block_on(_require("task_family", create()))


async def _require(kind: Kind, subject: object) -> None:
    checks = run_checks(kind, subject)
    if faults := [f"{each.name}: {each.detail}" async for each in checks if not each.passed]:
        raise AssertionError("\n".join(faults))
