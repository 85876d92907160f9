"""Log events go to standard error, and during a run to its folder too. Keys reach neither."""

import contextlib
import contextvars
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import structlog
from structlog.typing import EventDict

from aitai.errors import printable, redact

_file: contextvars.ContextVar[Path | None] = contextvars.ContextVar("log", default=None)


def configure(*, verbose: bool = False) -> None:
    def write(_: object, level: str, event: EventDict) -> EventDict:
        if path := _file.get():
            with contextlib.suppress(OSError), path.open("a", encoding="utf-8") as file:
                file.write(redact(json.dumps({"level": level, **event}, default=str)) + "\n")
        if verbose or level != "debug":
            shown = {k: v for k, v in event.items() if k not in ("event", "run", "timestamp")}
            words = [event["event"], *(f"{key}={value}" for key, value in shown.items())]
            prefix = "" if level in ("debug", "info") else f"{level}: "
            sys.stderr.write(printable(redact(prefix + " ".join(map(str, words)))) + "\n")
        raise structlog.DropEvent

    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            write,
        ]
    )


@contextlib.contextmanager
def to_file(path: Path) -> Iterator[None]:
    token = _file.set(path)
    try:
        yield
    finally:
        _file.reset(token)
