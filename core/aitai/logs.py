"""Log events go to standard error, and during a run to its folder too. Keys reach neither."""

import contextlib
import contextvars
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import structlog
from structlog.typing import EventDict

from aitai.errors import printable, redact

SILENCE_SECONDS = 30

_file: contextvars.ContextVar[Path | None] = contextvars.ContextVar("log", default=None)


class _Writer:
    """The last of structlog's processors. It shows a debug event too after a long silence."""

    def __init__(self, verbose: bool) -> None:
        self._verbose, self._shown_at = verbose, time.monotonic()

    def __call__(self, _: object, level: str, event: EventDict) -> EventDict:
        if path := _file.get():
            with contextlib.suppress(OSError), path.open("a", encoding="utf-8") as file:
                file.write(redact(json.dumps({"level": level, **event}, default=str)) + "\n")
        if self._verbose or level != "debug" or time.monotonic() > self._shown_at + SILENCE_SECONDS:
            self._shown_at = time.monotonic()
            shown = {k: v for k, v in event.items() if k not in ("event", "run", "timestamp")}
            words = [event["event"], *(f"{key}={value}" for key, value in shown.items())]
            prefix = "" if level in ("debug", "info") else f"{level}: "
            with contextlib.suppress(OSError):
                sys.stderr.write(printable(redact(prefix + " ".join(map(str, words)))) + "\n")
        raise structlog.DropEvent


def configure(*, verbose: bool = False) -> None:
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            _Writer(verbose),
        ]
    )


@contextlib.contextmanager
def to_file(path: Path) -> Iterator[None]:
    token = _file.set(path)
    try:
        yield
    finally:
        _file.reset(token)
