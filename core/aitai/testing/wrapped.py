"""The suites that `aitai sandbox check` and `aitai family check` also run."""

from collections.abc import Callable

from aitai.api import run_checks
from aitai.hookspecs import Kind
from aitai.run.blocking import block_on
from aitai.testing.stage import require
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Family


def check_sandbox_executor(create: Callable[[], SandboxExecutor]) -> None:
    """Its code aims only at files, listeners and processes that the suite makes."""
    block_on(_require_passes("sandbox_executor", create()))


def check_task_family(create: Callable[[], Family]) -> None:
    block_on(_require_passes("task_family", create()))


async def _require_passes(kind: Kind, subject: object) -> None:
    checks = run_checks(kind, subject)
    faults = [f"{each.name}: {each.detail}" async for each in checks if not each.passed]
    require(not faults, "\n".join(faults))
