"""Takes an episode from its slot to its reward, reusing whatever a crash left in the store."""

import asyncio
import functools
import os

import structlog

from aitai.assignment import Assignment
from aitai.episode.play import Conversation, Draft
from aitai.episode.record import judge, record
from aitai.errors import AitaiError
from aitai.events import Episode, EpisodeFinished
from aitai.job.runner import JobRunner
from aitai.registry import Registry
from aitai.run.budget import Budget
from aitai.run.plan import Plan
from aitai.run.schedule import Slot
from aitai.sandbox.executor import SandboxExecutor
from aitai.store.writer import RunWriter

LONGEST_STREAK = 8


class Paused(AitaiError):
    """The infrastructure keeps failing."""


class Episodes:
    def __init__(
        self,
        plan: Plan,
        registry: Registry,
        store: RunWriter,
        budget: Budget,
        sandbox: SandboxExecutor,
    ) -> None:
        self._plan, self._config, self._registry = plan, plan.config, registry
        self._store, self._budget, self._sandbox = store, budget, sandbox
        self._secret = store.fact("hidden_seed")
        self._runners: dict[tuple[str, int], JobRunner] = {}
        self._probes = asyncio.Semaphore(os.cpu_count() or 1)
        self._streak = 0

    def _runner(self, slot: Slot) -> JobRunner:
        key = (slot.family, slot.task_seed)
        if key not in self._runners:
            family = self._registry.family(slot.family)
            assignment = Assignment(family, *key, self._config.tasks, self._secret)
            self._runners[key] = JobRunner(
                self._plan.backend, assignment, lambda episode: self._budget.hold([episode])
            )
        return self._runners[key]

    def forget(self, slot: Slot) -> None:
        """Drop a task, and its base scores, once its group is done with."""
        self._runners.pop((slot.family, slot.task_seed), None)

    async def draft(self, slot: Slot) -> Draft:
        """Have the agent write the job."""
        draft, config = self._store.draft(slot.id), self._config.episode
        if draft and draft.finished:
            return draft
        runner, folder = self._runner(slot), self._store.episode_folder(slot.id)
        policy = self._plan.policy
        talk = Conversation.on(runner, folder, config, policy, self._sandbox, self._probes)
        if draft and config.experiments > 1:
            talk.restore(draft)
        save = functools.partial(self._store.save_draft, slot.id, slot.step, slot.held_out)
        with structlog.contextvars.bound_contextvars(step=slot.step, episode=slot.id):
            draft = await talk.play(slot.id, slot.seed, save)
        save(draft)
        return draft

    async def finish(self, slot: Slot, draft: Draft) -> Episode:
        """Train the job, unless it was an experiment, and score it."""
        if (done := self._store.episode(slot.id)) and done.reward:
            return done
        runner = self._runner(slot)
        with structlog.contextvars.bound_contextvars(step=slot.step, episode=slot.id):
            result = (await judge(runner, draft, self._store.episode_folder(slot.id))).result
        episode = record(
            slot.id, runner.assignment, draft, result, self._config, slot.step, slot.held_out
        )
        self._store.save_episode(episode)
        self._registry.emit(EpisodeFinished(episode))
        self._watch_streak(episode)
        return episode

    def _watch_streak(self, episode: Episode) -> None:
        if episode.job.status == "infra_failed":
            self._streak += 1
        elif episode.job.status != "invalid":
            self._streak = 0
        if self._streak >= min(
            LONGEST_STREAK, self._config.tasks_per_step * self._config.group_size
        ):
            raise Paused(
                f"{self._streak} episodes in a row failed for reasons outside the agent. The last: "
                f"{episode.job.error} Mend that; a resume tries this step's episodes again."
            )
