"""Tries several jobs on a table, picks one on the validation rows, and tests that one alone."""

import collections
import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import attrs

import aitai
from aitai import AitaiError, ConfigError, Interval, JobOutcome, Orchestrator, Setup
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


class JobSelection:
    """Trains the built-in job and `jobs` of the agent's on a table, and keeps the best model."""

    def __init__(self, family: TableFamily, setup: Setup, jobs: int) -> None:
        self._family, self._setup, self._jobs = family, setup, jobs
        self._instance = setup.task(family, setup.settings["seed"], name="table", secret="")
        # The validation rows stand in for both. The table's hidden rows are no part of the task.
        self._instance.development = self._instance.hidden
        # Beside the agent's jobs there are the built-in one, and the test of the pick.
        self.orchestrator = Orchestrator(setup, [self._instance], jobs + 2, with_agent=bool(jobs))

    async def run(self, out: Path, show: Callable[[Candidate], None]) -> Result:
        self._family.split.require_enough()
        async with self.orchestrator.open(out):
            candidates = await aitai.together(
                self._try(number, out / "candidates", show) for number in range(self._jobs + 1)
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

    async def _try(self, number: int, parent: Path, show: Callable[[Candidate], None]) -> Candidate:
        folder = parent / (f"agent-{number}" if number else "built-in")
        if number:
            seed = aitai.derive_seed(self._instance.seed, number)
            _, outcome = await self.orchestrator.play(self._instance, seed, folder)
        else:
            outcome = await self._built_in(folder)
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

    async def _built_in(self, folder: Path) -> JobOutcome:
        files = self._family.reference_job(self._instance.task)
        if isinstance(job := await self.orchestrator.validate(self._instance, files), list):
            raise ConfigError(f"No job can be made from this table: {job[0]} Try a lower --cut.")
        _, outcome = await self.orchestrator.train(self._instance, job, folder)
        return outcome

    async def _answer(self, adapter: Path | None) -> list[str | None]:
        family, items = self._family, self._family.items(self._family.split.hidden)
        answers = await self.orchestrator.answer(self._instance, items, family.model, adapter)
        return [family.wording.read(each) for each in answers.replies]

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
            agent=self._setup.agent if self._jobs else None,
            candidates=tuple(candidates),
            chosen=chosen,
            before=_accuracy(old),
            after=_accuracy(new),
            gain=aitai.bootstrap([a - b for a, b in zip(new, old, strict=True)]),
            most_common=_accuracy(guess),
            beats_base=beats(new, old),
            beats_most_common=beats(new, guess),
            spent_usd=self.orchestrator.spent_usd,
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


def _accuracy(right: Sequence[bool]) -> Interval:
    from scipy.stats import binomtest

    low, high = binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    return Interval(sum(right) / len(right), float(low), float(high), len(right))


def beats(new: Sequence[bool], old: Sequence[bool]) -> bool:
    """Whether `new` is right on more rows than luck explains, by the exact sign test."""
    from scipy.stats import binomtest

    wins = [a > b for a, b in zip(new, old, strict=True) if a != b]
    return bool(wins and binomtest(sum(wins), len(wins), alternative="greater").pvalue < 0.025)
