"""Errors, typed by whose fault they are, and what makes their messages helpful and safe to show."""

import difflib
import os
import re
from collections.abc import Iterable

import attrs

from aitai.types.backend import Trained

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|HIDDEN_SEED)$", re.IGNORECASE)
_SHORTEST_SECRET = 8


class AitaiError(Exception):
    """A failure that is explained by its message, and shown without a traceback."""


class ConfigError(AitaiError):
    """The user's config or usage is wrong. Never retried."""


class Halted(AitaiError):
    """A run cannot go on for now. It is left in `state`, and can be resumed."""

    def __init__(self, state: str, message: str) -> None:
        super().__init__(message)
        self.state = state


class InfraError(AitaiError):
    """A machine or a service failed. Retried, then left out of the group: never scored."""


@attrs.frozen
class Problem:
    """One thing wrong with a job, and where."""

    file: str | None
    line: int | None
    message: str

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}: {self.message}" if place else self.message


class JobError(AitaiError):
    """The job is at fault: it is malformed, crashed or broke a limit. The agent is scored on it."""

    trained: Trained | None = None
    """What training saw until then, if it had begun."""

    def __init__(self, message: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(message, file, line)
        self.problem = Problem(file, line, message)

    def __str__(self) -> str:
        return str(self.problem)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or all of them when none is near."""
    options = sorted(known)
    if nearest := difflib.get_close_matches(word[:200], options, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(options)}." if options else "There is nothing to choose."


def redact(text: str) -> str:
    """Replace the value of each environment variable that is named like a key."""
    for name in filter(_SECRET_NAME.search, os.environ):
        if len(value := os.environ[name].strip()) >= _SHORTEST_SECRET:
            text = text.replace(value, f"<{name}>")
    return text


def printable(text: str) -> str:
    """Text from a job or an agent must not be able to drive the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)
