"""Picks the sandbox for job code, and never falls back to none."""

import asyncio
from collections.abc import Mapping
from typing import Any

import structlog

from aitai.errors import AitaiError, ConfigError
from aitai.registry import Registry
from aitai.sandbox import conformance
from aitai.sandbox.executor import SandboxExecutor

log = structlog.get_logger()

STRONGEST_FIRST = ("container", "bubblewrap", "landlock")


async def choose(
    registry: Registry, name: str, table: Mapping[str, Any]
) -> tuple[str, SandboxExecutor]:
    """The named executor, or for "auto" the strongest one that passes the quick checks."""
    if name != "auto":
        sandbox: SandboxExecutor = registry.create("sandbox_executor", name, table)
        if name == "host":
            log.warning("no sandbox: job code can read your files and keys", sandbox=name)
        elif fault := await _fault(sandbox):
            raise AitaiError(f"The sandbox {name} does not work here. {fault} Choose another.")
        return name, sandbox
    if table:
        raise ConfigError(f"Unknown config key sandbox.{next(iter(table))}: auto has no options.")
    faults = []
    for name in STRONGEST_FIRST:
        if entry := registry.entries["sandbox_executor"].get(name):
            if not (fault := entry.plugin.unavailable()):
                sandbox = entry.plugin.create(entry.plugin.options())
                if not (fault := await _fault(sandbox)):
                    log.info("sandbox chosen", sandbox=name)
                    return name, sandbox
                log.warning("sandbox failed its check", sandbox=name, reason=fault)
            faults.append(f"\n  {name}: {fault}")
    raise AitaiError(
        "No sandbox works here, and job code is not run without one. Install bubblewrap, Podman "
        f"or Docker, or use Linux 5.13 or newer.{''.join(faults)}"
    )


async def _fault(sandbox: SandboxExecutor) -> str | None:
    first, *rest = conformance.QUICK
    checks = [await conformance.run(sandbox, first)]
    if checks[0].passed:
        checks += await asyncio.gather(*(conformance.run(sandbox, each) for each in rest))
    return next((f"Check {each.name!r}: {each.fault}" for each in checks if each.fault), None)
