"""Reaches Tinker, and turns its failures into errors that say what to do."""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Literal, TypeVar

import tinker
from tinker.lib.client_connection_pool_type import ClientConnectionPoolType
from tinker.lib.retryable_exception import RetryableException
from tinker_cookbook.exceptions import TinkerCookbookError

from aitai import AitaiError, ConfigError, InfraError

T = TypeVar("T")
SessionState = Literal["open", "ended", "unreachable", "refused"]

# The SDK retries some calls for ever. This outlasts the hour that it waits for credit.
PATIENCE_SECONDS = 90 * 60
QUICK_SECONDS = 60
SIGN_IN = "Run `tinker auth login`, or export TINKER_API_KEY or TINKER_CREDENTIAL_CMD."

# The SDK raises ValueError for a refused poll.
_FAULTS = (tinker.TinkerError, TinkerCookbookError, RetryableException, ValueError)


def address() -> dict[str, Any]:
    """The arguments for any of the SDK's clients. It signs in as the SDK would, in its order."""
    key: str | None = os.environ.get("TINKER_API_KEY", "").strip()
    if not re.fullmatch(r"(tml-|eyJ)[!-~]+", key or ""):
        if os.environ.get("TINKER_CREDENTIAL_CMD"):
            key = None
        elif key:
            raise ConfigError(
                f"TINKER_API_KEY holds neither a key, which starts with tml-, nor a JWT. {SIGN_IN}"
            )
        elif not (key := tinker.auth.get_tinker_token()):
            raise ConfigError(f"You are not signed in to Tinker. {SIGN_IN}")
    return {"api_key": key, "base_url": os.environ.get("TINKER_BASE_URL") or None}


async def session_state(service: tinker.ServiceClient) -> SessionState:
    """By a heartbeat of our own: the SDK keeps to itself that its heartbeats are refused."""
    holder = service.holder

    async def beat() -> None:
        with holder.aclient(ClientConnectionPoolType.SESSION) as client:
            await client.service.session_heartbeat(
                session_id=holder.get_session_id(), max_retries=0, timeout=QUICK_SECONDS
            )

    try:
        await holder.run_coroutine_threadsafe(beat())
    except tinker.APIConnectionError:
        return "unreachable"
    except tinker.APIStatusError as error:
        if error.status_code in (404, 410):
            return "ended"
        return "unreachable" if error.status_code >= 500 else "refused"
    except _FAULTS:
        return "refused"
    return "open"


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
            raise AitaiError(f"{cause}\nIt refuses your credential. {SIGN_IN}") from error
        if 402 in statuses:
            raise AitaiError(f"{cause}\nAdd credit in Tinker's console.") from error
        raise InfraError(cause) from error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
