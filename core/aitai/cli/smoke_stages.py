"""Times and prices the stages of `aitai smoke`, and remembers where one failed."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from aitai.cli.shared import echo
from aitai.errors import AitaiError, redact


@attrs.define
class Stage:
    name: str
    passed: bool = False
    seconds: float = 0.0
    usd: float = 0.0
    error: str | None = None


class Stages:
    def __init__(self) -> None:
        self.all: dict[str, Stage] = {}
        self.tracebacks: list[str] = []
        self.spent: Callable[[], float] = lambda: 0.0

    @property
    def failed(self) -> Stage | None:
        return next((each for each in self.all.values() if not each.passed), None)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """A stage that is entered again, as for a retry, adds up and ends as its last try did."""
        if name not in self.all:
            echo(f"{name}...", err=True)
        stage = self.all.setdefault(name, Stage(name))
        began, spent = time.monotonic(), self.spent()
        try:
            yield
            stage.passed, stage.error = True, None
        except Exception as error:
            cause = str(error) if isinstance(error, AitaiError) else repr(error)
            stage.passed, stage.error = False, redact(cause)
            self.tracebacks.append(traceback.format_exc())
            raise
        finally:
            stage.seconds += time.monotonic() - began
            stage.usd += self.spent() - spent


@attrs.frozen
class Staged:
    """Stands in for a plugin, and makes a stage of each call of the methods in `names`."""

    plugin: Any
    stages: Stages
    names: Mapping[str, str]
    results: dict[str, Any] = attrs.Factory(dict)
    """What each of those methods last returned."""

    def __getattr__(self, method: str) -> Any:
        async def staged(*arguments: object) -> Any:
            with self.stages.stage(self.names[method]):
                self.results[method] = await getattr(self.plugin, method)(*arguments)
            return self.results[method]

        return staged if method in self.names else getattr(self.plugin, method)
