"""Calls a family's code, so that a fault in it is named, and never becomes a score or a hang.

All of that code runs on one thread of its own. It need not be thread-safe, and while it is slow or
stuck, the event loop can still end rented machines and answer Ctrl-C.
"""

import asyncio
import contextvars
import functools
import inspect
import numbers
import os
import queue
import re
import reprlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar, cast

from aitai.clock import TICK_SECONDS, Stopwatch
from aitai.errors import AitaiError
from aitai.types.tasks import Family, Item

T = TypeVar("T")

CALL_SECONDS = 30.0
"""The limit on one call of `score` or `respond`."""
CHECK_SECONDS = 0.7
"""A slow scorer is tried on as many right answers as fit in this, and then on as much junk."""
SCORE = "score"
JUNK = ("", "nan", "inf", "-inf", "?!", "qzx jvw")
METHODS = ("task", "hidden", "development", "specification", "variants", "reference_job", "respond")


class FamilyError(AitaiError):
    """A family's own code is at fault."""


class _Thread(threading.Thread):
    """A daemon, since a call that never returns must not keep the process alive."""

    def __init__(self) -> None:
        super().__init__(name="aitai-family", daemon=True)
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self.timed: tuple[Stopwatch, Callable[[str], FamilyError]] | None = None
        """The call under way, if it has a limit, and how to blame it."""
        self.start()

    def run(self) -> None:
        while True:
            work, future = self._queue.get()
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(work())
            except BaseException as error:
                future.set_exception(error)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._queue.put((functools.partial(contextvars.copy_context().run, work), future))
        return future

    def watch(self) -> None:
        if (timed := self.timed) and timed[0]() > CALL_SECONDS:
            _thread.cache_clear()
            raise timed[1](f"has not returned after {CALL_SECONDS:g} seconds. Give it a limit")


_thread = functools.cache(_Thread)
os.register_at_fork(after_in_child=_thread.cache_clear)


async def on_family_thread(work: Callable[[], T]) -> T:
    """Do some work that calls a `GuardedFamily` many times, and keep the event loop free."""
    thread = _thread()
    future = asyncio.wrap_future(thread.submit(work))
    try:
        while not (await asyncio.wait([future], timeout=TICK_SECONDS))[0]:
            thread.watch()
        return future.result()
    finally:
        future.cancel()


def _blocking(work: Callable[[], T]) -> T:
    if isinstance(threading.current_thread(), _Thread):
        return work()
    thread = _thread()
    future = thread.submit(work)
    while not wait([future], TICK_SECONDS).done:
        thread.watch()
    return future.result()


def _is_a_share(value: Any) -> bool:
    number: Any = isinstance(value, numbers.Number) or hasattr(value, "__array__")
    return bool(number and 0 <= value <= 1)


class GuardedFamily:
    """The family, for one task. Each of its scores is from 0 to 1, and is worked out once."""

    def __init__(self, family: Family, name: str = "") -> None:
        self._family, self._label = family, f"the family {name}".strip()
        self._scores: dict[tuple[int, str], tuple[Item, Mapping[str, float]]] = {}

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._family, name)
        return functools.partial(self._call, name) if name in METHODS else found

    def score(self, item: Item, reply: str) -> float:
        return self.parts(item, reply)[SCORE]

    def parts(self, item: Item, reply: str) -> Mapping[str, float]:
        """The score, under `SCORE`, and any other parts that the scorer names."""
        # An item may not be hashable. While it is kept here, its id is its own.
        if (key := (id(item), reply)) not in self._scores:
            given = self._call("score", item, reply)
            parts = given if isinstance(given, Mapping) else {SCORE: given}
            if SCORE not in parts or not all(map(_is_a_share, parts.values())):
                fault = f"gave {reprlib.repr(given)}. Give a number from 0 to 1"
                fault += f", or a dict of such numbers with the key {SCORE!r}" * (parts is given)
                raise self._blame("score", (item, reply), fault)
            self._scores[key] = item, {str(name): float(each) for name, each in parts.items()}
        return self._scores[key][1]

    def _call(self, method: str, *arguments: Any) -> Any:
        def call() -> Any:
            thread: Any = threading.current_thread()
            if method in ("score", "respond"):
                thread.timed = Stopwatch(), functools.partial(self._blame, method, arguments)
            try:
                return getattr(self._family, method)(*arguments)
            except AitaiError:
                raise
            except (Exception, SystemExit) as error:
                fault = f"raised {type(error).__name__}: {error}"
                raise self._blame(method, arguments, fault, error) from error
            finally:
                thread.timed = None

        return _blocking(call)

    def _blame(
        self, method: str, arguments: Sequence[Any], fault: str, error: BaseException | None = None
    ) -> FamilyError:
        place = given = ""
        if code := getattr(inspect.unwrap(getattr(self._family, method)), "__code__", None):
            place = f"{code.co_filename}:{code.co_firstlineno}: "
            for frame in traceback.extract_tb(error.__traceback__ if error else None)[1:]:
                if Path(frame.filename).parent == Path(code.co_filename).parent:
                    place = f"{frame.filename}:{frame.lineno}: "
        if method in ("score", "respond"):
            item, reply = arguments
            given = f" The reply was {repr(reply)[:200]}, to the prompt {repr(item.prompt)[:200]}."
        return FamilyError(f"{place}{method}() of {self._label} {fault.rstrip('.')}.{given}")


def require_sound(guarded: Family, items: Sequence[Item]) -> None:
    """Raise `FamilyError` unless each item's own answer scores 1, and junk does not."""
    family = cast(GuardedFamily, guarded)
    if not items:
        raise FamilyError(f"hidden() of {family._label} gave no items. Give at least one.")

    def check() -> None:
        for item in _for_a_while(items):
            if (score := family.score(item, item.answer)) != 1:
                fault = f"gave {score:g} to an item's own answer. Make it 1"
                raise family._blame("score", (item, item.answer), fault)
        for item in _for_a_while(items):
            # Any wrong answer must have a score too.
            family.score(item, items[-1].answer)
            for junk in JUNK:
                if family.score(item, junk) == 1 and _words(junk) != _words(item.answer):
                    fault = "gave 1 to junk, which any job could teach. Make it 0"
                    raise family._blame("score", (item, junk), fault)

    _blocking(check)


def _for_a_while(items: Sequence[Item]) -> Iterator[Item]:
    end = time.monotonic() + CHECK_SECONDS
    for item in items:
        yield item
        if time.monotonic() > end:
            return


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
