"""Tells whether the process that rented a pod is still at work.

A run's id cannot tell, since a copy of the run has it too. So each opening of a backend has an id
of its own, which stands in its pods' names, and locks a file of that name until it ends or dies.
"""

import contextlib
import fcntl
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import platformdirs

RenterState = Literal["live", "dead", "unknown"]
"""An unknown renter is on another machine, and may be live."""


def _file(renter: str) -> Path:
    return platformdirs.user_state_path("aitai") / "renters" / renter


@contextlib.contextmanager
def new_renter() -> Iterator[str]:
    """An id that is live inside the context. If its file cannot be made, it stays unknown."""
    path = _file(renter := secrets.token_hex(4))
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.parent.mkdir(exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("wb")), fcntl.LOCK_EX)
        yield renter


def renter_state(renter: str) -> RenterState:
    try:
        with _file(renter).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return "live"
    except OSError:
        return "unknown"
    return "dead"
