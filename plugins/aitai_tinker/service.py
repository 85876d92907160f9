"""Reaches Tinker, and turns its failures into errors that say what to do."""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar

import tinker
from tinker.lib.retryable_exception import RetryableException
from tinker_cookbook.exceptions import TinkerCookbookError

from aitai import AitaiError, ConfigError, InfraError

T = TypeVar("T")

# The SDK retries some calls for ever. This outlasts the hour that it waits for credit.
PATIENCE_SECONDS = 90 * 60
QUICK_SECONDS = 60

# The SDK raises ValueError for a refused poll.
_FAULTS = (tinker.TinkerError, TinkerCookbookError, RetryableException, ValueError)


def address() -> dict[str, Any]:
    """The arguments for any of the SDK's clients."""
    key = os.environ.get("TINKER_API_KEY", "").strip()
    if not re.fullmatch(r"tml-[!-~]+", key):
        raise ConfigError(
            "TINKER_API_KEY does not hold a key, which starts with tml-. Make one in Tinker's "
            "console, and export it."
        )
    return {"api_key": key, "base_url": os.environ.get("TINKER_BASE_URL") or None}


async def detached(call: Callable[[], T]) -> T:
    """Run a blocking call. Unlike `asyncio.to_thread`, one that hangs cannot hold up the exit."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


@contextlib.asynccontextmanager
async def asking(what: str, *, quick: bool = False) -> AsyncIterator[None]:
    """Around calls to the SDK, which has done its own retries by the time that it raises."""
    seconds = QUICK_SECONDS if quick else PATIENCE_SECONDS
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise InfraError(
            f"Tinker did not {what} within {seconds:g} s. Check the network, and that the account "
            "has credit."
        ) from None
    except AssertionError as error:
        raise InfraError(
            f"Tinker could not {what}: its reply is not what the SDK, version "
            f"{tinker.__version__}, expects ({error}). If TINKER_BASE_URL is set, that server may "
            "speak another version of the protocol."
        ) from error
    except _FAULTS as error:
        statuses = {getattr(each, "status_code", None) for each in _causes(error)}
        cause = f"Tinker could not {what}: {str(error)[:500]}"
        if 401 in statuses:
            raise AitaiError(f"{cause}\nIt refuses TINKER_API_KEY. Export a valid key.") from error
        if 402 in statuses:
            raise AitaiError(f"{cause}\nAdd credit in Tinker's console.") from error
        raise InfraError(cause) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
