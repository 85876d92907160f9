"""The suites that `aitai sandbox check` and `aitai family check` also run."""

from collections.abc import Callable

from aitai.blocking import block_on
from aitai.family_check import check_family
from aitai.sandbox import conformance
from aitai.sandbox.executor import SandboxExecutor
from aitai.tasks import Family
from aitai.testing.stage import require


def check_sandbox_executor(create: Callable[[], SandboxExecutor]) -> None:
    """Its code aims only at files, listeners and processes that the suite makes."""
    sandbox = create()
    checks = [block_on(conformance.run(sandbox, each)) for each in conformance.ALL]
    faults = [f"{each.name}: {each.fault}" for each in checks if each.fault]
    require(not faults, "\n".join(faults))


def check_task_family(create: Callable[[], Family]) -> None:
    faults = [f"{each.name}: {each.fault}" for each in check_family(create()) if each.fault]
    require(not faults, "\n".join(faults))
