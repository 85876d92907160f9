"""A pool of machines that grows with the queue, replaces its dead and lets its idle go."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

import attrs
import structlog

from aitai import AitaiError, GenerateRequest, InfraError, Trained, TrainRequest
from aitai_prime_rl.limits import HOLD_SECONDS, MAX_FAILED_BOOTS

log = structlog.get_logger()

T = TypeVar("T")

MAX_FAILED_CALLS = 2


class Machine(Protocol):
    name: str
    model: str | None
    """The base model that it has loaded."""
    bill: Callable[[str | None], None]
    """Charges the time from now on to an episode, or to none."""

    @property
    def lost(self) -> bool: ...

    async def train(self, request: TrainRequest) -> Trained: ...

    async def generate(self, request: GenerateRequest) -> Sequence[str]: ...


Rent = Callable[[Callable[[], bool]], AbstractAsyncContextManager[Machine]]
"""Gives a machine that is ready for work, and lets it go on leaving.

It is passed a way to ask whether the machine is still wanted, and may raise `Unwanted`.
"""


class Unwanted(Exception):
    """The work was done elsewhere while waiting for a machine."""


@attrs.frozen(eq=False)
class _Call:
    request: TrainRequest | GenerateRequest
    model: str
    run: Callable[[Machine], Awaitable[Any]]
    outcome: asyncio.Future[Any]


@attrs.define(eq=False)
class _Slot:
    """A place in the pool for one machine, which may still be booting."""

    machine: Machine | None = None
    call: _Call | None = None
    held_for: str | None = None
    leaving: bool = False
    wake: asyncio.Event = attrs.Factory(asyncio.Event)


class Pool:
    """Jobs are served in order of arrival. Evaluations, which are short, go before them."""

    def __init__(self, rent: Rent, size: int, idle_seconds: float = math.inf) -> None:
        self._rent, self._size, self._idle_seconds = rent, size, idle_seconds
        self._queue: list[_Call] = []
        self._slots: dict[_Slot, asyncio.Task[None]] = {}
        self._failed_boots, self._boot_error = 0, ""
        self._trained_since_failure = 0
        self._opened = asyncio.Event()
        self._stopped: Exception | None = None

    async def open(self) -> None:
        """Wait for one machine. Until it has proved itself, no second one is paid for."""
        self._arrange()
        await self._opened.wait()
        if self._stopped:
            raise self._stopped

    async def train(self, request: TrainRequest) -> Trained:
        trained = await self._submit(request, request.job.spec.model, lambda m: m.train(request))
        # A bad spell must not keep the pool small for good: each round of jobs earns another try.
        self._trained_since_failure += 1
        if self._failed_boots and self._trained_since_failure >= self._size:
            self._failed_boots = min(self._failed_boots, MAX_FAILED_BOOTS - 1)
            self._arrange()
        return trained

    async def generate(self, request: GenerateRequest) -> Sequence[str]:
        if not request.chats:
            return []
        return await self._submit(request, request.model, lambda m: m.generate(request))

    def stop(self, error: Exception) -> None:
        """Fail every call with `error`, now and from now on, and let every machine go."""
        if self._stopped:
            return
        self._stopped = error
        self._opened.set()
        for call in [*self._queue, *(slot.call for slot in self._slots if slot.call)]:
            if not call.outcome.done():
                call.outcome.set_exception(error)
        for slot, task in self._slots.items():
            if not slot.leaving:
                task.cancel()

    async def close(self) -> None:
        self.stop(AitaiError("The backend is closed."))
        if self._slots:
            await asyncio.wait(self._slots.values())

    async def _submit(
        self,
        request: TrainRequest | GenerateRequest,
        model: str,
        run: Callable[[Machine], Awaitable[T]],
    ) -> T:
        if self._stopped:
            raise self._stopped
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append(call := _Call(request, model, run, outcome))
        self._queue.sort(key=lambda each: isinstance(each.request, TrainRequest))
        self._arrange()
        try:
            return await outcome
        except asyncio.CancelledError:
            # Giving up the machine is the one sure way to end what runs on it.
            for slot, task in self._slots.items():
                if slot.call is call and not self._stopped:
                    task.cancel()
            raise

    def _arrange(self) -> None:
        """Hand out the queue, and rent machines for what is left of it."""
        if self._stopped:
            return
        self._queue = [call for call in self._queue if not call.outcome.done()]
        for call in list(self._queue):
            if slot := self._slot_for(call):
                self._queue.remove(call)
                slot.call = call
                slot.wake.set()
        wanted = len(self._queue) if self._opened.is_set() else 1
        coming = sum(not (slot.machine or slot.leaving) for slot in self._slots)
        # While boots fail, fewer are tried at once, so that the failures cannot pass their limit.
        allowed = self._size if not self._failed_boots else MAX_FAILED_BOOTS - self._failed_boots
        for _ in range(min(min(wanted, allowed) - coming, self._size - len(self._slots))):
            slot = _Slot()
            self._slots[slot] = asyncio.create_task(self._keep(slot))
            self._slots[slot].add_done_callback(functools.partial(self._vacate, slot))

    def _slot_for(self, call: _Call) -> _Slot | None:
        def merit(slot: _Slot) -> tuple[bool, bool]:
            return bool(slot.held_for), bool(slot.machine and slot.machine.model == call.model)

        free = [
            slot
            for slot in self._slots
            if slot.machine and not (slot.call or slot.leaving or slot.machine.lost)
            if slot.held_for in (None, call.request.episode)
        ]
        return max(free, key=merit, default=None)

    def _vacate(self, slot: _Slot, _: object) -> None:
        del self._slots[slot]
        if slot.call and not slot.call.outcome.done():
            self._queue.insert(0, slot.call)
        if not self._slots and self._failed_boots >= MAX_FAILED_BOOTS:
            message = f"{self._failed_boots} machines in a row failed to start. The last:"
            self.stop(AitaiError(f"{message} {self._boot_error}"))
        self._arrange()

    async def _keep(self, slot: _Slot) -> None:
        # A machine does not belong to the episode that happened to call for it.
        structlog.contextvars.unbind_contextvars("step", "episode")
        try:
            async with self._rent(
                lambda: bool(self._queue) or not self._opened.is_set()
            ) as machine:
                slot.machine, self._failed_boots = machine, 0
                self._opened.set()
                log.info("machine ready", machine=machine.name)
                try:
                    await self._serve(slot, machine)
                finally:
                    slot.leaving = True
        except Unwanted:
            pass
        except InfraError as error:
            slot.leaving = True
            self._failed_boots += 1
            self._boot_error, self._trained_since_failure = str(error), 0
            log.warning("machine did not start", error=str(error))
        except Exception as error:
            slot.leaving = True
            self.stop(error)

    async def _serve(self, slot: _Slot, machine: Machine) -> None:
        now = asyncio.get_running_loop().time
        failures, hold, free_since = 0, 0.0, now()
        while not machine.lost and failures < MAX_FAILED_CALLS:
            waited = now() - free_since
            if waited >= hold and not slot.call:
                slot.held_for = None
                machine.bill(None)
            self._arrange()
            if call := slot.call:
                slot.held_for = None
                machine.bill(call.request.episode)
                error = await _run(call, machine)
                failures = failures + 1 if isinstance(error, InfraError) else 0
                hold = 0 if error else _hold_after(call.request)
                slot.call, slot.held_for = None, call.request.episode
                free_since = now()
            elif waited >= self._idle_seconds:
                log.info("machine idle", machine=machine.name)
                return
            else:
                slot.wake.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(1, hold - waited) if slot.held_for else 1):
                        await slot.wake.wait()
        log.warning("machine given up", machine=machine.name)


async def _run(call: _Call, machine: Machine) -> AitaiError | None:
    try:
        result = await call.run(machine)
    except AitaiError as error:
        if not call.outcome.done():
            call.outcome.set_exception(error)
        return error
    if not call.outcome.done():
        call.outcome.set_result(result)
    return None


def _hold_after(request: TrainRequest | GenerateRequest) -> float:
    """An episode's next call is best served where its model and adapter are loaded already."""
    if isinstance(request, TrainRequest):
        return HOLD_SECONDS
    # The base model's evaluation follows at once, if at all.
    return 0.01 if request.adapter else 0
