"""Offers the contract suites through the hook that a stranger's checks use too."""

from collections.abc import AsyncIterator
from typing import Any

from aitai.hookspecs import Check, hookimpl
from aitai.sandbox import checks
from aitai.testing import backend, family, policy
from aitai.testing.stage import Broken


@hookimpl
async def aitai_checks(kind: str, subject: Any, quick: bool) -> AsyncIterator[Check]:
    if kind == "task_family":
        async for check in family.check_family(subject):
            yield check
    elif kind == "sandbox_executor" and quick:
        for check in await checks.run_quick(subject):
            yield check
    elif kind == "sandbox_executor":
        for each in checks.ALL:
            yield await checks.run(subject, each)
    elif kind in ("gpu_backend", "policy_trainer"):
        # These stop at the first rule that is broken, since later ones build on it.
        try:
            await (backend.check if kind == "gpu_backend" else policy.check)(**subject)
        except Broken as rule:
            yield Check("contract", False, str(rule))
        else:
            yield Check("contract", True)
