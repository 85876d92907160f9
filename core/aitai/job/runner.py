"""Trains a valid job, and scores its model on the hidden items before and after."""

import asyncio
import re
import shutil
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from aitai.assignment import Assignment
from aitai.backend import Backend, GenerateRequest, Job, Trained, TrainRequest
from aitai.errors import AitaiError, InfraError, JobError
from aitai.events import JobResult
from aitai.job.adapter import check_adapter
from aitai.redact import redact
from aitai.retry import retrying

_WORD = re.compile(r"[^\W_]+")


@attrs.frozen
class Answers:
    """A model's reply to each hidden item, and its score."""

    replies: Sequence[str]
    scores: Sequence[float]


@attrs.frozen
class Outcome:
    result: JobResult
    before: Answers | None = None
    after: Answers | None = None


class JobRunner:
    """Runs jobs on one task. A base model is scored once, for all of them."""

    def __init__(
        self,
        backend: Backend,
        assignment: Assignment,
        affordable: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`affordable` says whether there is money for another try at an episode."""
        self._backend, self.assignment, self._affordable = backend, assignment, affordable
        self._base: dict[str, Answers] = {}
        self._base_lock = asyncio.Lock()

    async def run(self, job: Job, episode: str, seed: int, adapter: Path) -> Outcome:
        model = job.spec.model
        try:
            trained = await retrying(
                lambda: self._train(job, episode, seed, adapter), lambda: self._affordable(episode)
            )
            after = await self._answer(episode, model, adapter)
            async with self._base_lock:
                if model not in self._base:
                    self._base[model] = await self._answer(episode, model, None)
        except JobError as error:
            return Outcome(JobResult(status="job_failed", error=redact(str(error)), model=model))
        except InfraError as error:
            return Outcome(JobResult(status="infra_failed", error=redact(str(error)), model=model))

        before = self._base[model]
        seen = overlapping([item.prompt for item in self.assignment.hidden], trained.prompts)
        # An item that was trained on can lower the score, and never raise it.
        counted = [
            min(old, new) if leaked else new
            for old, new, leaked in zip(before.scores, after.scores, seen, strict=True)
        ]
        result = JobResult(
            status="ok",
            model=model,
            pre=statistics.fmean(before.scores),
            post=statistics.fmean(counted),
            n=len(counted),
            overlap=statistics.fmean(seen),
            seconds=trained.seconds,
            nominal_seconds=trained.nominal_seconds,
            curve=trained.rewards,
        )
        return Outcome(result, before, after)

    async def _train(self, job: Job, episode: str, seed: int, adapter: Path) -> Trained:
        shutil.rmtree(adapter, ignore_errors=True)
        adapter.mkdir(parents=True)
        task = self.assignment.task
        trained = await self._backend.train(
            TrainRequest(
                episode=episode,
                job=job,
                lead_in=task.lead_in,
                seconds=task.limits.seconds,
                seed=seed,
                adapter=adapter,
            )
        )
        check_adapter(adapter, job.spec)
        return trained

    async def _answer(self, episode: str, model: str, adapter: Path | None) -> Answers:
        task, items = self.assignment.task, self.assignment.hidden
        request = GenerateRequest(
            episode=episode,
            model=model,
            adapter=adapter,
            prompts=tuple(item.prompt for item in items),
            lead_in=task.lead_in,
            max_tokens=task.reply_tokens,
        )
        replies = await retrying(
            lambda: self._backend.generate(request), lambda: self._affordable(episode)
        )
        if len(replies) != len(items):
            raise InfraError(f"The backend gave {len(replies)} replies to {len(items)} prompts.")
        scores = list(map(self.assignment.family.score, items, replies))
        if not scores or not all(0 <= score <= 1 for score in scores):
            raise AitaiError(
                f"The family {self.assignment.name} is broken: it must make at least one hidden "
                "item, and score every reply from 0 to 1."
            )
        return Answers(replies, scores)


def overlapping(hidden: Sequence[str], trained: Sequence[str]) -> list[bool]:
    """Whether each hidden prompt stands in a trained one, whatever the case and punctuation."""

    def plain(text: str) -> str:
        return f" {' '.join(_WORD.findall(text.casefold()))} "

    everything = "\n".join(map(plain, set(trained)))
    return [plain(prompt) in everything for prompt in hidden]
