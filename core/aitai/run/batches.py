"""Starts each step's groups of episodes, as early as the config and the budget allow.

The episodes of a step start once the update `max_off_policy_steps + 1` steps before it is done, and
the step's own update waits for all of them. So no episode is staler than that, and a slow job
counts as much as a quick one.
"""

import asyncio
import contextlib

from aitai.episode.play import Draft
from aitai.run import schedule
from aitai.run.held_out import HeldOut
from aitai.run.money import OutOfBudget
from aitai.run.schedule import Planned
from aitai.run.stored_run import StoredRun
from aitai.types.events import Episode

Group = list[tuple[Draft, Episode]]


class Batches:
    def __init__(self, run: StoredRun, tasks: asyncio.TaskGroup, held_out: HeldOut) -> None:
        self._run, self._config = run, run.setup.config
        self._tasks, self._held_out = tasks, held_out
        self._started: dict[int, list[list[asyncio.Task[tuple[Draft, Episode]]]]] = {}

    async def play(self, step: int) -> list[Group]:
        try:
            self._start(step)
        except OutOfBudget:
            # An evaluation seldom spends all that is set aside for it.
            await self._held_out.wait()
            self._start(step)
        last = min(step + self._config.max_off_policy_steps, self._config.steps)
        with contextlib.suppress(OutOfBudget):
            for later in range(step + 1, last + 1):
                self._start(later)
        return [[await each for each in group] for group in self._started.pop(step)]

    def release(self, step: int) -> None:
        """Give back a finished step's money and memory."""
        for plans in self._plans(step):
            self._run.price.budget.release(each.id for each in plans)
            self._run.forget(plans[0])

    def _start(self, step: int) -> None:
        if step not in self._started:
            groups, start = self._plans(step), self._tasks.create_task
            self._run.price.budget.require([each.id for group in groups for each in group])
            start(self._run.score_base(groups[0][0]))
            self._started[step] = [[start(self._episode(each)) for each in g] for g in groups]

    def _plans(self, step: int) -> list[list[Planned]]:
        config, spreads = self._config, {}
        if config.tasks.draw == "by-spread":
            last = step - 1 - config.max_off_policy_steps
            spreads = self._run.store.spreads(last - schedule.SPREAD_STEPS + 1, last)
        return schedule.groups(config, step, spreads)

    async def _episode(self, plan: Planned) -> tuple[Draft, Episode]:
        draft = await self._run.draft(plan)
        return draft, await self._run.finish(plan, draft)
