"""The one way to play an episode: the agent drafts a job, and the job is trained and scored.

Each of the two is stored as it ends, so that neither is done, or paid for, twice.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
from structlog.contextvars import bound_contextvars

from aitai.episode.play import Conversation, Draft
from aitai.episode.record import record, score
from aitai.episode.research import Research, baselines, drop_adapters
from aitai.errors import AitaiError, InfraError
from aitai.job import pace
from aitai.job.evidence import write_evidence
from aitai.job.files import encoded, write_folder
from aitai.job.runner import JobOutcome, JobRunner
from aitai.job.validate import Validator
from aitai.run.money import Budget
from aitai.run.setup import Setup, extra_tools
from aitai.store.writer import RunWriter
from aitai.tasks.instance import TaskInstance
from aitai.types.backend import Job
from aitai.types.events import Episode
from aitai.types.policy import Policy, ReferencePlayer
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tools import ToolRequest


@attrs.frozen(kw_only=True)
class Slot:
    """An episode that is yet to be played."""

    task: TaskInstance
    seed: int
    folder: Path
    step: int = 0
    held_out: bool = True
    resumes: bool = False
    """Whether what the store has under its id is this very episode, to go on from."""

    @property
    def id(self) -> str:
        return self.folder.name


class Episodes:
    def __init__(
        self,
        setup: Setup,
        plugins: Mapping[str, Any],
        sandbox: SandboxExecutor,
        validator: Validator,
        budget: Budget,
        store: RunWriter,
    ) -> None:
        self._setup, self._config = setup, setup.config.episode
        self._reward = setup.create("reward")
        self._plugins, self._sandbox, self._validator = plugins, sandbox, validator
        self._budget, self.store = budget, store
        self._runners: dict[TaskInstance, JobRunner] = {}

    async def draft(self, slot: Slot, keep_turns: bool = False) -> Draft:
        """Have the agent write the job. With `keep_turns`, a stop loses none of its turns."""
        draft = self.store.draft(slot.id, Draft) if slot.resumes else None
        if draft and draft.finished:
            return draft
        if isinstance(policy := self._plugins["policy"], ReferencePlayer):
            policy.take_reference_job(slot.id, slot.task.reference_job)
        conversation = self.conversation(slot.task, slot.folder, notes=await self._notes(slot))
        if draft and (keep_turns or self._config.experiments > 1):
            conversation.restore(draft)

        def save(draft: Draft) -> None:
            draft.write(slot.folder)
            self.store.save_draft(slot.id, slot.step, slot.held_out, draft)

        try:
            with bound_contextvars(episode=slot.id):
                draft = await conversation.play(slot.id, slot.seed, save)
        except asyncio.CancelledError:
            if keep_turns:
                save(conversation.draft())
            raise
        save(draft)
        return draft

    async def _notes(self, slot: Slot) -> str:
        """A backend that is down is reported by the first experiment."""
        if self._config.experiments > 1:
            with contextlib.suppress(InfraError):
                return await baselines(self.runner(slot.task), slot.id)
        return ""

    async def finish(self, slot: Slot, draft: Draft) -> tuple[Episode, JobOutcome]:
        """Train the job, unless it was an experiment, and score it."""
        with bound_contextvars(episode=slot.id):
            outcome = await score(self.runner(slot.task), draft, slot.folder)
        return await self._record(slot, draft, outcome), outcome

    async def train(self, slot: Slot, job: Job) -> tuple[Episode, JobOutcome]:
        """The same for a job that no agent wrote. The slot's seed is that of its training."""
        write_folder(slot.folder / "job", job.files)
        with bound_contextvars(episode=slot.id):
            adapter = slot.folder / "adapter"
            outcome = await self.runner(slot.task).run(job, slot.id, slot.seed, adapter)
        draft = Draft(messages=(), turns=(), files={}, submissions=1, spec=job.spec, failure=None)
        return await self._record(slot, draft, outcome), outcome

    async def _record(self, slot: Slot, draft: Draft, outcome: JobOutcome) -> Episode:
        result, place = outcome.result, (slot.step, slot.held_out)
        episode = await record(
            slot.id, slot.task, draft, result, self._config, self._reward, *place
        )
        write_evidence(slot.folder, outcome, slot.task.hidden if outcome.after else ())
        self.store.save_episode(episode)
        if episode.reward:
            drop_adapters(slot.folder)
        return episode

    def scored(self, episode: str) -> Episode | None:
        """The stored episode, unless the infrastructure lost it."""
        return found if (found := self.store.episode(episode)) and found.reward else None

    def conversation(
        self, task: TaskInstance, folder: Path, policy: Policy | None = None, notes: str = ""
    ) -> Conversation:
        """An episode up to its submission, to be played by `policy` or else by the config's."""
        config, setup = self._config, self._setup
        research = Research(self.runner(task), config, folder) if config.experiments > 1 else None
        context = ToolRequest(
            episode=folder.name,
            task=task.task,
            sandbox=self._sandbox,
            backend=self._plugins.get("backend"),  # type: ignore[arg-type]
            validate=lambda files: self._validator.validate(
                encoded(files), task.task, self._sandbox
            ),
        )
        prompt, policy = setup.prompt(task, self._reward), policy or self._plugins["policy"]
        *first, last = prompt
        parts = last.content, pace.advice(self._validator.speeds, task.task.limits), notes
        prompt = (*first, attrs.evolve(last, content="\n\n".join(filter(None, parts))))
        return Conversation(prompt, config, policy, context, extra_tools(setup), research)

    def runner(self, task: TaskInstance) -> JobRunner:
        if task not in self._runners:
            backend, hold = self._plugins["backend"], self._budget.hold
            self._runners[task] = JobRunner(backend, task, lambda name: hold([name]))
        return self._runners[task]

    def forget(self, task: TaskInstance) -> None:
        """Drop a task's base scores, once no more of its jobs will come."""
        self._runners.pop(task, None)

    async def load(self, checkpoint: Path) -> None:
        """Give the agent these weights. For one of the store's own, an error offers an earlier."""
        is_own = checkpoint.parent.parent == self.store.folder
        try:
            if is_own and not self.store.is_whole(int(checkpoint.name)):
                raise ValueError("its files are not as they were saved")
            await self._plugins["policy"].load(checkpoint)
        except (AitaiError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".split("\n")[0][:200]
            fix = "Restore it from a copy"
            earlier = [n for n in self.store.checkpoints() if is_own and n < int(checkpoint.name)]
            if (whole := next(filter(self.store.is_whole, reversed(earlier)), None)) is not None:
                fix += f", or go back to the last whole one: resume with --from-step {whole}"
            raise AitaiError(
                f"The checkpoint {checkpoint} cannot be loaded ({cause}). {fix}."
            ) from error
