"""Tries several jobs on a table, picks one on the validation rows, and tests that one alone."""

import collections
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import attrs

from aitai import AitaiError, ConfigError, intervals
from aitai.agent import Agent
from aitai.assignment import Assignment
from aitai.backend import GenerateRequest
from aitai.intervals import Interval
from aitai.job.answers import first_turn
from aitai.job.files import encoded, require_empty
from aitai.job.runner import JobRunner, Outcome
from aitai.job.validate import validate
from aitai.registry import Registry
from aitai.retry import retrying
from aitai.seeds import derive
from aitai.session import Session, together
from aitai_table.snippet import snippet
from aitai_table.task import TableFamily

Author = Literal["built-in", "agent"]


@attrs.frozen(kw_only=True)
class Candidate:
    name: str
    author: Author
    status: str
    validation: float | None
    seconds: float | None
    error: str | None


@attrs.frozen(kw_only=True)
class Result:
    """The intervals are of accuracy on the hidden rows."""

    model: str
    agent: str | None
    candidates: tuple[Candidate, ...]
    chosen: str
    before: Interval
    after: Interval
    gain: Interval
    most_common: Interval
    """Always giving the training rows' most common target."""
    beats_base: bool
    beats_most_common: bool
    spent_usd: float
    adapter: Path
    job: Path
    snippet: Path

    @property
    def verdict(self) -> str:
        wins = {"the base model": self.beats_base, "the most common target": self.beats_most_common}
        if unbeaten := [name for name, won in wins.items() if not won]:
            return (
                f"The chosen model does not clearly beat {' or '.join(unbeaten)}. "
                "More rows, more --steps or a larger --model may help."
            )
        return f"The chosen model clearly beats {' and '.join(wins)}."


class Fit:
    def __init__(self, family: TableFamily, agent: Agent, registry: Registry, jobs: int) -> None:
        """`jobs` is how many the agent writes."""
        config = agent.config
        self._family, self._agent, self._jobs = family, agent, jobs
        self._given = Assignment(family, "table", config.seed, config.tasks)
        # The validation rows stand in for both. The table's hidden rows are no part of the task.
        self._given.development = self._given.hidden
        # Beside the agent's jobs there are the built-in one, and the test of the pick.
        limits = [self._given.task.limits]
        self.session = Session(agent, registry, limits, jobs + 2, with_policy=bool(jobs))

    async def run(self, out: Path, show: Callable[[Candidate], None]) -> Result:
        require_empty(out)
        self._family.split.require_enough()
        async with self.session.open(out):
            runner = self.session.runner(self._given)
            candidates = await together(
                self._try(runner, number, out / "candidates", show)
                for number in range(self._jobs + 1)
            )
            best = max(candidates, key=lambda c: -1 if c.validation is None else c.validation)
            if best.validation is None:
                raise AitaiError(f"No job gave a model. The built-in one: {candidates[0].error}")
            for part in "adapter", "job":
                shutil.copytree(out / "candidates" / best.name / part, out / part)
            family = self._family
            code = snippet(family.wording, family.model, family.split.characters)
            (out / "predict.py").write_text(code, "utf-8")
            before, after = await self._answer(None), await self._answer(out / "adapter")
        return self._report(candidates, best.name, before, after, out.absolute())

    async def _try(
        self, runner: JobRunner, number: int, parent: Path, show: Callable[[Candidate], None]
    ) -> Candidate:
        folder = parent / (f"agent-{number}" if number else "built-in")
        if number:
            _, outcome = await self.session.play(runner, derive(self._given.seed, number), folder)
        else:
            outcome = await self._built_in(runner, folder)
        # Not `post`, which takes a row for leaked when its text is part of a longer training row.
        scores = outcome.after and outcome.after.scores
        candidate = Candidate(
            name=folder.name,
            author="agent" if number else "built-in",
            status=outcome.result.status,
            validation=sum(scores) / len(scores) if scores else None,
            seconds=outcome.result.seconds,
            error=outcome.result.error,
        )
        show(candidate)
        return candidate

    async def _built_in(self, runner: JobRunner, folder: Path) -> Outcome:
        task = self._given.task
        files = encoded(self._family.reference_job(task))
        job = await retrying(lambda: validate(files, task, self.session.sandbox))
        if isinstance(job, list):
            raise ConfigError(f"No job can be made from this table: {job[0]} Try a lower --cut.")
        return await self.session.train(runner, job, folder)

    async def _answer(self, adapter: Path | None) -> list[str | None]:
        family, task = self._family, self._given.task
        request = GenerateRequest(
            episode="hidden",
            model=family.model,
            adapter=adapter,
            chats=tuple(map(first_turn, family.items(family.split.hidden))),
            lead_in=task.lead_in,
            max_tokens=task.reply_tokens,
        )
        backend = self.session.backend
        replies = await retrying(lambda: backend.generate(request), self.session.affordable)
        return [family.wording.read(each) for each in replies]

    def _report(
        self,
        candidates: Sequence[Candidate],
        chosen: str,
        before: Sequence[str | None],
        after: Sequence[str | None],
        out: Path,
    ) -> Result:
        split, is_right = self._family.split, self._family.wording.is_right
        [(common, _)] = collections.Counter(row.target for row in split.train).most_common(1)
        old, new, guess = (
            [is_right(said, row.target) for said, row in zip(each, split.hidden, strict=True)]
            for each in (before, after, [common] * len(split.hidden))
        )
        result = Result(
            model=self._family.model,
            agent=self._agent.name if self._jobs else None,
            candidates=tuple(candidates),
            chosen=chosen,
            before=intervals.proportion(old),
            after=intervals.proportion(new),
            gain=intervals.paired(new, old),
            most_common=intervals.proportion(guess),
            beats_base=intervals.beats(new, old),
            beats_most_common=intervals.beats(new, guess),
            spent_usd=self.session.spent_usd,
            adapter=out / "adapter",
            job=out / "job",
            snippet=out / "predict.py",
        )
        lines = [
            json.dumps(attrs.asdict(row) | {"before": first, "after": last}, ensure_ascii=False)
            for row, first, last in zip(split.hidden, before, after, strict=True)
        ]
        (out / "hidden.jsonl").write_text("\n".join(lines) + "\n", "utf-8")
        text = json.dumps(attrs.asdict(result), indent=1, default=str)
        (out / "result.json").write_text(text, "utf-8")
        return result
