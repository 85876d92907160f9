"""The outer loop: play groups of episodes, then update the agent on their advantages.

There is one loop for synchronous and asynchronous runs: batches.py says when episodes start.
"""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path

from aitai.errors import AitaiError, ConfigError, Halted
from aitai.run.batches import Batches, Group
from aitai.run.held_out import HeldOut
from aitai.run.money import OutOfBudget
from aitai.run.orchestrator import Orchestrator
from aitai.run.results import stall
from aitai.run.setup import Setup
from aitai.run.stored_run import StoredRun, open_run
from aitai.types.events import Alarm, RunStarted, StepFinished
from aitai.types.method import Algorithm
from aitai.types.policy import PolicyTrainer, Trajectory, Update

ALARM_STEPS = 10


async def _loop(run: StoredRun, policy: PolicyTrainer, tasks: asyncio.TaskGroup) -> Alarm | None:
    """Take the run's steps, or return the alarm of the stop rule that cut them short."""
    config, algorithm = run.setup.config, run.setup.create("algorithm")
    held_out = HeldOut(run, tasks)
    batches = Batches(run, tasks, held_out)
    await held_out.retry()
    for step in range(run.store.steps_done() + 1, config.steps + 1):
        if (step - 1) % config.evaluation.every == 0:
            await held_out.evaluate(step - 1)
        groups = await batches.play(step)
        trajectories = [each for group in groups for each in _trajectories(group, algorithm)]
        update = await policy.update(trajectories) if trajectories else None
        if update and update.applied:
            with run.store.new_checkpoint(step) as folder:
                await policy.save(folder)
        stalled = _stalled(run, step)
        _finish_step(run, step, groups, update, stalled)
        batches.release(step)
        if stalled:
            return stalled
    await held_out.evaluate(config.steps)
    await held_out.retry()
    return None


def _stalled(run: StoredRun, step: int) -> Alarm | None:
    config, store = run.setup.config, run.store
    if step < config.steps and stall.is_due(step, config.patience, store.alarms()):
        return stall.stall(step, store.group_rewards(step))
    return None


def _trajectories(group: Group, algorithm: Algorithm) -> list[Trajectory]:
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


def _finish_step(
    run: StoredRun, step: int, groups: Sequence[Group], update: Update | None, stalled: Alarm | None
) -> None:
    store, config, registry = run.store, run.setup.config, run.setup.registry
    recent = store.summaries(held_out=False, first=step - ALARM_STEPS, last=step)
    jobs = [[draft.job for draft, _ in group] for group in groups]
    alarms = registry.alarms(recent=recent, groups=jobs, update=update)
    alarms += [stalled] if stalled else []
    store.finish_step(step, update, alarms)
    store.prune(config.keep, lag=config.max_off_policy_steps + 1)
    [summary] = store.summaries(held_out=False, first=step, last=step)
    updated, spent = bool(update and update.applied), run.price.budget.spent
    for event in (StepFinished(summary=summary, updated=updated, spent_usd=spent), *alarms):
        registry.emit(event)


def plan(setup: Setup) -> Orchestrator:
    """For a run, which follows its config's schedule and is paid for step by step."""
    orchestrator = Orchestrator(setup, setup.first_tasks(), 0)
    if not isinstance(orchestrator.plugins["policy"], PolicyTrainer):
        raise ConfigError(
            f"The policy {setup.config.policy.name} only samples, so a run cannot train it. "
            "Score it with `aitai eval`, or choose another policy.name."
        )
    return orchestrator


async def train(
    setup: Setup, folder: Path, *, resume: bool = False, from_step: int | None = None
) -> None:
    """Start a run in `folder`, or go on with the one that is there."""
    orchestrator = plan(setup)
    async with open_run(orchestrator, folder, resume=resume, from_step=from_step) as run:
        store, policy = run.store, orchestrator.plugins["policy"]
        short = stalled = None
        setup.registry.emit(
            RunStarted(
                folder=folder,
                steps=setup.config.steps,
                steps_done=store.steps_done(),
                episodes=orchestrator.workload.episodes,
                episodes_done=store.count_episodes(),
            )
        )
        if checkpoint := store.checkpoint():
            await run.episodes.load(checkpoint)
        else:
            with store.new_checkpoint(0) as first:
                await policy.save(first)
            store.finish_step(0, None)
        try:
            async with asyncio.TaskGroup() as tasks:
                # However the loop stops short, what is under way is still finished and stored.
                try:
                    stalled = await _loop(run, policy, tasks)
                except OutOfBudget as error:
                    short = error
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        if short:
            raise Halted("out_of_budget", str(short))
        if stalled:
            raise Halted(stall.KIND, f"The run is not learning. {stalled.message}")
