"""Picks the sandbox for job code, and never falls back to none."""

from typing import Any

import structlog

from aitai.errors import AitaiError
from aitai.registry import Registry
from aitai.types.sandbox import SandboxExecutor

log = structlog.get_logger()


async def strongest(registry: Registry) -> tuple[str, SandboxExecutor]:
    """The executor of the highest priority that passes the quick checks, and its name."""
    ranked = [p for p in registry.plugins["sandbox_executor"].values() if p.priority is not None]
    faults = []
    for plugin in sorted(ranked, key=lambda each: -(each.priority or 0)):
        if not (fault := plugin.unavailable()):
            sandbox = plugin.create(plugin.options())
            if not (fault := await first_fault(registry, sandbox)):
                log.info("sandbox chosen", sandbox=plugin.name)
                return plugin.name, sandbox
            log.warning("sandbox failed its check", sandbox=plugin.name, reason=fault)
        faults.append(f"\n  {plugin.name}: {fault}")
    fix = f"Fix one:{''.join(faults)}" if faults else "Install one, or set sandbox.name."
    cause = "No sandbox works here, and job code is not run without one."
    raise AitaiError(" ".join([cause, fix, *registry.faults]))


async def first_fault(registry: Registry, sandbox: Any) -> str | None:
    async for check in registry.checks("sandbox_executor", sandbox, quick=True):
        if not check.passed:
            return f"Check {check.name!r}: {check.detail}"
    return None
