"""Takes an episode from its slot to its reward, reusing whatever a crash left in the store."""

import asyncio
import contextlib

from structlog.contextvars import bound_contextvars

from aitai.episode.play import Draft
from aitai.episode.research import drop_adapters
from aitai.errors import AitaiError
from aitai.run import provenance
from aitai.run.orchestrator import Halted, Orchestrator
from aitai.run.schedule import Slot, evaluation
from aitai.store.writer import RunWriter
from aitai.tasks.instance import TaskInstance
from aitai.types.events import Episode, EpisodeFinished

LONGEST_STREAK = 8


class Episodes:
    def __init__(self, orchestrator: Orchestrator, store: RunWriter) -> None:
        self._orchestrator, self._store = orchestrator, store
        self._setup, self._config = orchestrator.setup, orchestrator.setup.config
        self._tasks: dict[tuple[str, int], TaskInstance] = {}
        self._streak = 0

    def _task(self, slot: Slot) -> TaskInstance:
        if (key := (slot.family, slot.task_seed)) not in self._tasks:
            self._tasks[key] = self._setup.task(*key, secret=provenance.secret(self._store, *key))
        return self._tasks[key]

    async def score_base(self, slot: Slot) -> None:
        """Early, to use the backend while the agent writes. A fault will show again in a job."""
        if "backend" not in self._orchestrator.quotes:
            task = self._task(slot)
            with contextlib.suppress(AitaiError):
                await self._orchestrator.answer(task, task.hidden, task.task.limits.models[0], None)

    def forget(self, slot: Slot) -> None:
        """Drop a task once its group is done with."""
        if instance := self._tasks.pop((slot.family, slot.task_seed), None):
            self._orchestrator.forget(instance)

    def due(self, step: int, *, retry: bool, sample: bool) -> list[Slot]:
        """A step's held-out episodes to play. Without `sample`, only those with a written job."""
        slots = []
        for slot in evaluation(self._config, step):
            done, draft = self._store.episode(slot.id), self._store.draft(slot.id, Draft)
            if (not done or (retry and not done.reward)) and (sample or (draft and draft.finished)):
                slots.append(slot)
        return slots

    async def draft(self, slot: Slot, keep_turns: bool = False) -> Draft:
        """Have the agent write the job. With `keep_turns`, a stop loses none of its turns."""
        draft, folder = self._store.draft(slot.id, Draft), self._store.episode_folder(slot.id)
        if draft and draft.finished:
            return draft
        conversation = self._orchestrator.conversation(self._task(slot), folder)
        if draft and (keep_turns or self._config.episode.experiments > 1):
            conversation.restore(draft)

        def save(draft: Draft) -> None:
            draft.write(folder)
            self._store.save_draft(slot.id, slot.step, slot.held_out, draft)

        try:
            with bound_contextvars(step=slot.step, episode=slot.id):
                draft = await conversation.play(slot.id, slot.seed, save)
        except asyncio.CancelledError:
            if keep_turns:
                save(conversation.draft())
            raise
        save(draft)
        return draft

    async def finish(self, slot: Slot, draft: Draft, retry: bool = False) -> Episode:
        """Train the job, unless it was an experiment, and score it."""
        if (done := self._store.episode(slot.id)) and done.reward:
            return done
        folder = self._store.episode_folder(slot.id)
        with bound_contextvars(step=slot.step, episode=slot.id):
            episode, _ = await self._orchestrator.finish(
                self._task(slot), draft, folder, step=slot.step, held_out=slot.held_out
            )
        self._store.save_episode(episode)
        if episode.reward:
            drop_adapters(folder)
        self._setup.registry.emit(EpisodeFinished(episode))
        # Otherwise a few episodes that always fail would keep the run from going on.
        if not retry:
            self._watch_streak(episode)
        return episode

    def _watch_streak(self, episode: Episode) -> None:
        if episode.job.status == "infra_failed":
            self._streak += 1
        elif episode.job.status != "invalid":
            self._streak = 0
        whole_step = self._config.tasks_per_step * self._config.group_size
        if self._streak >= min(LONGEST_STREAK, whole_step):
            raise Halted(
                "paused",
                f"{self._streak} episodes in a row failed for reasons outside the agent. The last: "
                f"{episode.job.error} Mend that; a resume tries this step's episodes again.",
            )
