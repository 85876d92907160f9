"""Trains a valid job, and scores its model on the hidden items before and after."""

import asyncio
import collections
import itertools
import shutil
import statistics
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai.errors import InfraError, JobError, redact
from aitai.job.adapter import check_adapter
from aitai.job.answers import Answers, answer
from aitai.job.diagnosis import Evidence, diagnose
from aitai.job.retry import retrying
from aitai.seeds import digest
from aitai.tasks.instance import TaskInstance
from aitai.tasks.overlap import trained_on
from aitai.types.backend import Backend, GenerateRequest, Job, JobSpec, Trained, TrainRequest
from aitai.types.events import JobResult
from aitai.types.policy import Chat
from aitai.types.tasks import Item


@attrs.frozen
class JobOutcome:
    """A job's result, what its training saw and, if it gave a model, its replies."""

    result: JobResult
    before: Answers | None = None
    after: Answers | None = None
    trained: Trained | None = None


class JobRunner:
    """Runs jobs on one task. A base model is scored once, and identical jobs are trained once."""

    def __init__(
        self,
        backend: Backend,
        instance: TaskInstance,
        affordable: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`affordable` says whether there is money for another try at an episode."""
        self._backend, self.instance, self._affordable = backend, instance, affordable
        self._base: dict[str, Answers] = {}
        self._locks: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)
        self._done: dict[Path, tuple[str, JobOutcome]] = {}

    async def run(self, job: Job, episode: str, seed: int, adapter: Path) -> JobOutcome:
        """Train, and score on the hidden items, unless the same job has run with this seed."""
        key = digest((sorted(job.files.items()), job.spec, seed))
        self._done.pop(adapter, None)
        async with self._locks[key]:
            for source, (earlier, outcome) in self._done.items():
                # The earlier adapter may have been pruned since.
                if earlier == key and (source.is_dir() or not outcome.after):
                    shutil.rmtree(adapter, ignore_errors=True)
                    if outcome.after:
                        shutil.copytree(source, adapter)
                    return attrs.evolve(outcome, result=attrs.evolve(outcome.result, reused=True))
            request = self._request(job, episode, seed, adapter)
            outcome = await _caught(job.spec.model, self._run(request, self.instance.hidden))
            if outcome.result.status != "infra_failed":
                self._done[adapter] = key, outcome
            return outcome

    async def experiment(self, job: Job, episode: str, adapter: Path, seconds: float) -> JobOutcome:
        """Train for `seconds` at most, and score on the development items."""
        request = self._request(job, episode, self.instance.seed, adapter)
        request = attrs.evolve(request, seconds=min(seconds, request.seconds))
        return await _caught(job.spec.model, self._run(request, self.instance.development))

    async def test(
        self, trained: Trained, spec: JobSpec, episode: str, adapter: Path
    ) -> JobOutcome:
        """Score an experiment's adapter on the hidden items."""
        items = self.instance.hidden
        return await _caught(spec.model, self._score(trained, spec, episode, adapter, items))

    def _request(self, job: Job, episode: str, seed: int, adapter: Path) -> TrainRequest:
        task = self.instance.task
        return TrainRequest(
            episode=episode,
            job=job,
            lead_in=task.lead_in,
            turns=task.limits.turns,
            seconds=task.limits.seconds,
            nominal_seconds=task.limits.nominal_seconds,
            seed=seed,
            adapter=adapter,
        )

    async def _run(self, request: TrainRequest, items: Sequence[Item]) -> JobOutcome:
        episode, spec = request.episode, request.job.spec
        trained = await retrying(lambda: self._train(request), lambda: self._affordable(episode))
        return await self._score(trained, spec, episode, request.adapter, items)

    async def _train(self, request: TrainRequest) -> Trained:
        shutil.rmtree(request.adapter, ignore_errors=True)
        request.adapter.mkdir(parents=True)
        trained = await self._backend.train(request)
        check_adapter(request.adapter, request.job.spec)
        return trained

    async def _score(
        self, trained: Trained, spec: JobSpec, episode: str, adapter: Path, items: Sequence[Item]
    ) -> JobOutcome:
        after = await self.answer(episode, spec.model, adapter, items)
        before = await self.answer(episode, spec.model, None, items)
        seen = trained_on([item.prompt for item in items], trained.prompts, self.instance.plain)
        # An item that was trained on can lower the score, and never raise it.
        counted = [
            min(old, new) if leaked else new
            for old, new, leaked in zip(before.scores, after.scores, seen, strict=True)
        ]
        result = JobResult(
            status="ok",
            model=spec.model,
            pre=statistics.fmean(before.scores),
            post=statistics.fmean(counted),
            n=len(counted),
            overlap=statistics.fmean(seen),
            seconds=trained.seconds,
            nominal_seconds=trained.nominal_seconds,
            curve=trained.rewards,
            diagnosis=diagnose(Evidence(self.instance, spec, trained, items, before, after)),
            score_parts={
                name: statistics.fmean(each.get(name, 0) for each in after.parts)
                for name in dict.fromkeys(itertools.chain(*after.parts))
            },
        )
        return JobOutcome(result, before, after, trained)

    async def answer(
        self, episode: str, model: str, adapter: Path | None, items: Sequence[Item]
    ) -> Answers:
        async def generate(chats: tuple[Chat, ...]) -> Sequence[str]:
            request = GenerateRequest(
                episode=episode,
                model=model,
                adapter=adapter,
                chats=chats,
                lead_in=self.instance.task.lead_in,
                max_tokens=self.instance.task.reply_tokens,
            )
            return await retrying(
                lambda: self._backend.generate(request), lambda: self._affordable(episode)
            )

        if adapter:
            return await answer(self.instance, items, generate)
        async with self._locks[key := digest((model, items))]:
            if key not in self._base:
                self._base[key] = await answer(self.instance, items, generate)
        return self._base[key]


async def _caught(model: str, work: Awaitable[JobOutcome]) -> JobOutcome:
    try:
        return await work
    except JobError as error:
        result = JobResult(status="job_failed", error=redact(str(error)), model=model)
        if so_far := error.trained:
            times: dict[str, Any] = {
                "seconds": so_far.seconds,
                "nominal_seconds": so_far.nominal_seconds,
            }
            result = attrs.evolve(result, curve=so_far.rewards, **times)
        return JobOutcome(result, trained=so_far)
    except InfraError as error:
        return JobOutcome(JobResult(status="infra_failed", error=redact(str(error)), model=model))
