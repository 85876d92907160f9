"""Scores the agent on the held-out families as a run goes on. It never yields a gradient."""

import asyncio
import functools
from collections.abc import Sequence

from aitai.episode.play import Draft
from aitai.run import schedule
from aitai.run.schedule import Planned
from aitai.run.stored_run import StoredRun
from aitai.types.events import EvaluationFinished


class HeldOut:
    def __init__(self, run: StoredRun, tasks: asyncio.TaskGroup) -> None:
        self._run, self._store, self._tasks = run, run.store, tasks
        self._under_way: list[asyncio.Task[None]] = []

    async def evaluate(self, step: int, *, sample: bool = True, retry: bool = False) -> None:
        """Sample the episodes now, while the weights are this step's. Their jobs run on."""
        if plans := self._due(step, retry=retry, sample=sample):
            self._run.price.budget.require([each.id for each in plans])
            drafts = [self._tasks.create_task(self._run.draft(each)) for each in plans]
            finishing = self._finish(plans, [await each for each in drafts], retry)
            self._under_way.append(self._tasks.create_task(finishing))

    async def wait(self) -> None:
        await asyncio.gather(*self._under_way)

    async def retry(self) -> None:
        """Play again the episodes that a crash or the infrastructure cost.

        One whose job was not yet written needs the agent of its own step, if that is still kept.
        """
        await self.wait()
        loaded = latest = self._store.checkpoint()
        due = functools.partial(self._due, retry=True)
        for step, weights in self._store.unfinished_evaluations().items():
            unwritten = due(step, sample=True) != due(step, sample=False)
            if unwritten and weights != loaded and weights.is_dir():
                await self._run.episodes.load(loaded := weights)
            await self.evaluate(step, sample=weights == loaded, retry=True)
        if latest and loaded != latest:
            await self._run.episodes.load(latest)
        await self.wait()

    def _due(self, step: int, *, retry: bool, sample: bool) -> list[Planned]:
        """Without `sample`, only those whose job is written."""
        plans = []
        for plan in schedule.evaluation(self._run.setup.config, step):
            done, draft = self._store.episode(plan.id), self._store.draft(plan.id, Draft)
            if (not done or (retry and not done.reward)) and (sample or (draft and draft.finished)):
                plans.append(plan)
        return plans

    async def _finish(self, plans: Sequence[Planned], drafts: Sequence[Draft], retry: bool) -> None:
        jobs = map(functools.partial(self._run.finish, retry=retry), plans, drafts)
        await asyncio.wait([self._tasks.create_task(job) for job in jobs])
        self._run.price.budget.release(each.id for each in plans)
        step = plans[0].step
        for summary in self._store.summaries(held_out=True, first=step, last=step):
            self._run.setup.registry.emit(EvaluationFinished(summary=summary))
