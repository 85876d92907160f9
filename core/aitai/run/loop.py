"""The outer loop: play groups of episodes, then update the agent on their advantages.

There is one loop for synchronous and asynchronous runs. The episodes of a step start once the
update `max_off_policy_steps + 1` steps before it is done, and the step's own update waits for
all of them. So no episode is staler than that, and a slow job counts as much as a quick one.
"""

import asyncio
import functools
import math
from collections.abc import Sequence
from pathlib import Path

from aitai.episode.play import Draft
from aitai.errors import AitaiError
from aitai.run import schedule
from aitai.run.episodes import Episodes
from aitai.run.orchestrator import Halted, Orchestrator
from aitai.run.schedule import Slot
from aitai.run.setup import Setup
from aitai.store.writer import RunWriter
from aitai.types.events import Episode, EvaluationFinished, RunStarted, StepFinished
from aitai.types.method import Algorithm
from aitai.types.policy import PolicyTrainer, Trajectory, Update

Played = tuple[Draft, Episode]
ALARM_STEPS = 10


class Loop:
    def __init__(self, orchestrator: Orchestrator, store: RunWriter) -> None:
        setup = orchestrator.setup
        self._config, self._emit, self._store = setup.config, setup.registry.emit, store
        self._alarms = setup.registry.alarms
        self._policy: PolicyTrainer = orchestrator.plugins["policy"]
        self._budget = orchestrator.budget
        self._load = functools.partial(orchestrator.load, store=store)
        self._algorithm: Algorithm = setup.create("algorithm")
        self._episodes = Episodes(orchestrator, store)
        self._tasks = asyncio.TaskGroup()
        self._batches: dict[int, list[list[asyncio.Task[Played]]]] = {}
        self._evaluations: list[asyncio.Task[None]] = []
        self._refused: Sequence[str] = ()

    async def run(self) -> None:
        if checkpoint := self._store.checkpoint():
            await self._load(checkpoint)
        else:
            await self._save(0)
            self._store.finish_step(0, None)
        try:
            async with self._tasks:
                finished = await self._train()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        if not finished:
            raise Halted(
                "out_of_budget",
                f"${self._budget.spent:,.2f} is spent, and the next episodes could pass the "
                "budget. To go on, "
                f"raise budget_usd above {self._budget.needed(self._refused):.2f}.",
            )

    async def _train(self) -> bool:
        """False when the money ran short. What is under way is still finished and stored."""
        config, done = self._config, self._store.steps_done()
        if not await self._retry_evaluations():
            return False
        for step in range(done + 1, config.steps + 1):
            if (step - 1) % config.evaluation.every == 0 and not await self._evaluate(step - 1):
                return False
            if not self._start(step):
                await asyncio.gather(*self._evaluations)
                if not self._start(step):
                    return False
            for later in range(step + 1, min(step + config.max_off_policy_steps, config.steps) + 1):
                if not self._start(later):
                    break
            groups = [[await each for each in group] for group in self._batches.pop(step)]
            await self._update(step, groups)
        return await self._evaluate(config.steps) and await self._retry_evaluations()

    async def _retry_evaluations(self) -> bool:
        """Play again the held-out episodes that a crash or the infrastructure cost.

        One whose job was not yet written needs the agent of its own step, if that is still kept.
        """
        await asyncio.gather(*self._evaluations)
        loaded = latest = self._store.checkpoint()
        due = functools.partial(self._episodes.due, retry=True)
        for step, weights in self._store.unfinished_evaluations().items():
            unwritten = due(step, sample=True) != due(step, sample=False)
            if unwritten and weights != loaded and weights.is_dir():
                await self._load(loaded := weights)
            if not await self._evaluate(step, sample=weights == loaded, retry=True):
                return False
        if latest and loaded != latest:
            await self._load(latest)
        await asyncio.gather(*self._evaluations)
        return True

    def _hold(self, slots: Sequence[Slot]) -> bool:
        self._refused = [slot.id for slot in slots]
        return self._budget.hold(self._refused)

    def _start(self, step: int) -> bool:
        if step not in self._batches:
            groups = self._groups(step)
            if not self._hold([slot for group in groups for slot in group]):
                return False
            self._tasks.create_task(self._episodes.score_base(groups[0][0]))
            self._batches[step] = [
                [self._tasks.create_task(self._play(slot)) for slot in group] for group in groups
            ]
        return True

    def _groups(self, step: int) -> list[list[Slot]]:
        config, spreads = self._config, {}
        if config.tasks.draw == "by-spread":
            last = step - 1 - config.max_off_policy_steps
            spreads = self._store.spreads(last - schedule.SPREAD_STEPS + 1, last)
        return schedule.groups(config, step, spreads)

    async def _play(self, slot: Slot) -> Played:
        draft = await self._episodes.draft(slot)
        return draft, await self._episodes.finish(slot, draft)

    async def _update(self, step: int, groups: Sequence[Sequence[Played]]) -> None:
        trajectories = [t for group in groups for t in _trajectories(group, self._algorithm)]
        update: Update | None = await self._policy.update(trajectories) if trajectories else None
        updated = bool(update and update.applied)
        if updated:
            await self._save(step)
        recent = self._store.summaries(held_out=False, first=step - ALARM_STEPS, last=step)
        jobs = [[draft.job for draft, _ in group] for group in groups]
        raised = self._alarms(recent=recent, groups=jobs, update=update)
        self._store.finish_step(step, update, raised)
        self._store.prune(self._config.keep, lag=self._config.max_off_policy_steps + 1)
        for slots in self._groups(step):
            self._budget.release(slot.id for slot in slots)
            self._episodes.forget(slots[0])
        [summary] = self._store.summaries(held_out=False, first=step, last=step)
        self._emit(StepFinished(summary=summary, updated=updated, spent_usd=self._budget.spent))
        for alarm in raised:
            self._emit(alarm)

    async def _save(self, step: int) -> None:
        with self._store.new_checkpoint(step) as folder:
            await self._policy.save(folder)

    async def _evaluate(self, step: int, *, sample: bool = True, retry: bool = False) -> bool:
        """Sample held-out episodes now, while the weights are this step's. Their jobs run on."""
        slots = self._episodes.due(step, retry=retry, sample=sample)
        if not self._hold(slots):
            return False
        if slots:
            drafts = [self._tasks.create_task(self._episodes.draft(slot)) for slot in slots]
            finishing = self._finish_evaluation(slots, [await each for each in drafts], retry)
            self._evaluations.append(self._tasks.create_task(finishing))
        return True

    async def _finish_evaluation(
        self, slots: Sequence[Slot], drafts: Sequence[Draft], retry: bool
    ) -> None:
        jobs = map(functools.partial(self._episodes.finish, retry=retry), slots, drafts)
        await asyncio.wait([self._tasks.create_task(job) for job in jobs])
        self._budget.release(slot.id for slot in slots)
        step = slots[0].step
        for summary in self._store.summaries(held_out=True, first=step, last=step):
            self._emit(EvaluationFinished(summary=summary))


def _trajectories(group: Sequence[Played], algorithm: Algorithm) -> list[Trajectory]:
    """An episode that could not be scored is left out of its group, not counted as 0."""
    scored = [
        (draft, episode.id, episode.reward.total) for draft, episode in group if episode.reward
    ]
    relative = list(algorithm.advantages([total for _, _, total in scored])) if scored else []
    if len(relative) != len(scored) or not all(map(math.isfinite, relative)):
        raise AitaiError(f"The algorithm gave {relative}. It must give one finite number a reward.")
    return [
        Trajectory(episode, draft.turns, advantage)
        for (draft, episode, _), advantage in zip(scored, relative, strict=True)
        if advantage and draft.turns
    ]


async def train(
    setup: Setup, folder: Path, *, resume: bool = False, from_step: int | None = None
) -> None:
    """Start a run in `folder`, or go on with the one that is there."""
    orchestrator = Orchestrator.for_run(setup)
    async with orchestrator.open_run(folder, resume=resume, from_step=from_step) as store:
        setup.registry.emit(
            RunStarted(
                folder=folder,
                steps=setup.config.steps,
                steps_done=store.steps_done(),
                episodes=orchestrator.workload.episodes,
                episodes_done=store.count_episodes(),
            )
        )
        await Loop(orchestrator, store).run()
