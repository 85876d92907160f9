"""Tries again after a fault of the infrastructure."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog
import tenacity

from aitai.errors import InfraError

log = structlog.get_logger()
T = TypeVar("T")

ATTEMPTS = 3
FIRST_WAIT_SECONDS = 2.0


async def retrying(
    call: Callable[[], Awaitable[T]], affordable: Callable[[], bool] = lambda: True
) -> T:
    def announce(state: tenacity.RetryCallState) -> None:
        log.warning("retrying", error=str(state.outcome and state.outcome.exception()))

    async def attempt() -> T:
        return await call()

    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(InfraError),
        stop=lambda state: state.attempt_number >= ATTEMPTS or not affordable(),
        wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS, exp_base=4),
        before_sleep=announce,
        reraise=True,
    )(attempt)
