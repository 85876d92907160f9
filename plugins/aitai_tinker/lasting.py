"""Keeps the agent at work through an outage that ends its session.

A session's models end with it. So a new session loads the last checkpoint, the step since then, if
there was one, is taken again, and the call that failed is repeated.
"""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

import structlog

from aitai import AitaiError, InfraError, Trajectory, Turn, TurnRequest, Update
from aitai_tinker.options import Options
from aitai_tinker.policy import TinkerPolicy

log = structlog.get_logger()

T = TypeVar("T")

LONGEST_OUTAGE_SECONDS = 24 * 3600
POLL_SECONDS = 60


class LastingPolicy(TinkerPolicy):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._turn = asyncio.Lock()
        """Held to change the weights or the session, so that no save falls between the two."""
        self._renewals = 0
        self._unsaved_steps = 0
        self._last_step: Callable[[], Awaitable[object]] | None = None
        self._is_behind = False
        """Whether the present session has yet to take the unsaved step."""

    async def sample(self, request: TurnRequest) -> Turn:
        renewals = self._renewals
        if not self._is_behind:
            try:
                return await super().sample(request)
            except InfraError:
                async with self._turn:
                    # Many replies fail together, and the first renews the session for all.
                    if renewals == self._renewals and not await self._renew():
                        raise
        async with self._turn:
            await self._catch_up()
        return await super().sample(request)

    async def update(self, trajectories: Sequence[Trajectory]) -> Update:
        step = functools.partial(super().update, trajectories)
        async with self._turn:
            update = await self._lasting(step)
            # One that is not applied leaves the weights at their saved state.
            self._unsaved_steps = self._unsaved_steps + 1 if update.applied else 0
            self._last_step = step
        return update

    async def imitate(self, turns: Sequence[Turn], rate: float) -> float:
        step = functools.partial(super().imitate, turns, rate)
        async with self._turn:
            loss = await self._lasting(step)
            self._unsaved_steps, self._last_step = self._unsaved_steps + 1, step
        return loss

    async def save(self, folder: Path) -> None:
        async with self._turn:
            await self._lasting(functools.partial(super().save, folder))
            self._unsaved_steps, self._last_step = 0, None

    async def load(self, folder: Path) -> None:
        async with self._turn:
            self._unsaved_steps, self._last_step, self._is_behind = 0, None, False
            await self._lasting(functools.partial(super().load, folder))

    async def _lasting(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            await self._catch_up()
            return await call()
        except InfraError:
            if not await self._renew():
                raise
        await self._catch_up()
        return await call()

    async def _catch_up(self) -> None:
        if self._is_behind and self._last_step:
            try:
                await self._last_step()
            except InfraError as error:
                # It may be half taken, so another try could take it twice.
                raise AitaiError(f"The new session failed too. {error}") from error
            self._is_behind = False

    async def _renew(self) -> bool:
        """Open a new session, if an outage was the cause of a failure and nothing would be lost.

        Only one step is taken again: a warm start's many would cost more than its budget allows.
        """
        if self._unsaved_steps > 1 or not await self._was_cut_off():
            return False
        log.warning("opening a new Tinker session from the last checkpoint")
        await self.new_session()
        self._renewals, self._is_behind = self._renewals + 1, bool(self._unsaved_steps)
        return True

    async def _was_cut_off(self) -> bool:
        """Waits until Tinker answers. What a session did before an outage is in doubt."""
        deadline = time.monotonic() + LONGEST_OUTAGE_SECONDS
        if (state := await self.session_state()) != "unreachable":
            return state == "ended"
        log.warning("waiting for Tinker to answer", hours=LONGEST_OUTAGE_SECONDS / 3600)
        while time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
            if await self.session_state() != "unreachable":
                return True
        raise AitaiError(
            f"Tinker has not answered for {LONGEST_OUTAGE_SECONDS / 3600:g} hours. Check the "
            "network, and resume when Tinker is back."
        )
