"""A run's folder at work: it must agree with how it began, and keeps the secrets of its tasks."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

import structlog

from aitai.episode.play import Draft
from aitai.errors import AitaiError, Halted
from aitai.run import provenance
from aitai.run.episodes import Episodes, Slot
from aitai.run.orchestrator import Orchestrator, Plugins
from aitai.run.schedule import Planned
from aitai.store import inputs
from aitai.store.writer import open_store
from aitai.tasks.instance import TaskInstance
from aitai.types.events import Episode, EpisodeFinished, RunEnded

LONGEST_STREAK = 8


@contextlib.asynccontextmanager
async def open_run(
    orchestrator: Orchestrator,
    folder: Path,
    *,
    resume: bool,
    from_step: int | None = None,
    stand_ins: Plugins | None = None,
) -> AsyncIterator["StoredRun"]:
    orchestrator.price.require_budget()
    setup, config = orchestrator.setup, orchestrator.setup.config
    models = [*filter(None, [config.policy.options.get("model"), *orchestrator.workload.models])]
    with open_store(folder, config, is_new=not resume) as store:
        provenance.check_families(store, orchestrator.tasks)
        provenance.check_models(store, models)
        provenance.check_key(store)
        inputs.keep(store, setup.registry.paths, setup.imported_files)
        provenance.record_start(store)
        if from_step is not None:
            store.go_back(from_step)
        try:
            async with orchestrator.start(store, stand_ins) as episodes:
                # A model is fetched when the agent opens, or when a job first names it.
                provenance.check_models(store, models)
                try:
                    yield StoredRun(orchestrator, episodes)
                finally:
                    with contextlib.suppress(sqlite3.Error, OSError):
                        provenance.check_models(store, models)
        finally:
            setup.registry.emit(RunEnded(state=store.ended or "failed"))


class StoredRun:
    """Plays the episodes that a run plans, and tells its observers."""

    def __init__(self, orchestrator: Orchestrator, episodes: Episodes) -> None:
        self.setup, self.price = orchestrator.setup, orchestrator.price
        self.episodes, self.store = episodes, episodes.store
        self._tasks: dict[tuple[str, int], TaskInstance] = {}
        self._streak = 0

    def _slot(self, plan: Planned) -> Slot:
        if (key := (plan.family, plan.task_seed)) not in self._tasks:
            self._tasks[key] = self.setup.task(*key, secret=provenance.secret(self.store, *key))
        return Slot(
            task=self._tasks[key],
            seed=plan.seed,
            folder=self.store.episode_folder(plan.id),
            step=plan.step,
            held_out=plan.held_out,
            resumes=True,
        )

    async def draft(self, plan: Planned, keep_turns: bool = False) -> Draft:
        with structlog.contextvars.bound_contextvars(step=plan.step):
            return await self.episodes.draft(self._slot(plan), keep_turns)

    async def finish(self, plan: Planned, draft: Draft, retry: bool = False) -> Episode:
        if done := self.episodes.scored(plan.id):
            return done
        with structlog.contextvars.bound_contextvars(step=plan.step):
            episode, _ = await self.episodes.finish(self._slot(plan), draft)
        self.setup.registry.emit(EpisodeFinished(episode))
        # Otherwise a few episodes that always fail would keep the run from going on.
        if not retry:
            self._watch_streak(episode)
        return episode

    async def score_base(self, plan: Planned) -> None:
        """Early, to use the backend while the agent writes. A fault will show again in a job."""
        if "backend" not in self.price.quotes:
            task = self._slot(plan).task
            model, runner = task.task.limits.models[0], self.episodes.runner(task)
            with contextlib.suppress(AitaiError):
                await runner.answer("hidden", model, None, task.hidden)

    def forget(self, plan: Planned) -> None:
        """Drop a task once its group is done with."""
        if task := self._tasks.pop((plan.family, plan.task_seed), None):
            self.episodes.forget(task)

    def _watch_streak(self, episode: Episode) -> None:
        if episode.job.status == "infra_failed":
            self._streak += 1
        elif episode.job.status != "invalid":
            self._streak = 0
        config = self.setup.config
        if self._streak >= min(LONGEST_STREAK, config.tasks_per_step * config.group_size):
            raise Halted(
                "paused",
                f"{self._streak} episodes in a row failed for reasons outside the agent. The last: "
                f"{episode.job.error} Fix that; a resume tries this step's episodes again.",
            )
