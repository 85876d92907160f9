"""The contracts of a GPU backend and of a policy trainer, which `aitai.testing` runs."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

from aitai import Check
from aitai_doctor.contracts import backend, policy
from aitai_doctor.contracts.stage import Broken

SUITES: Mapping[str, Callable[..., Awaitable[None]]] = {
    "gpu_backend": backend.check,
    "policy_trainer": policy.check,
}


async def checks(kind: str, arguments: object) -> AsyncIterator[Check]:
    """A suite stops at the first rule that is broken, since later ones build on it."""
    if (suite := SUITES.get(kind)) and isinstance(arguments, Mapping):
        try:
            await suite(**arguments)
        except Broken as rule:
            yield Check("contract", False, str(rule))
        else:
            yield Check("contract", True)
