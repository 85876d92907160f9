"""Trains the candidates, picks one on the validation rows, and tests that one alone."""

import functools
import hashlib
import itertools
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import attrs

import aitai
from aitai import AitaiError, ConfigError, Item, Orchestrator, Setup
from aitai.blocking import together
from aitai.job.runner import JobOutcome
from aitai.tasks.guard import require_sound
from aitai.tasks.overlap import nearly_repeated
from aitai_table import baselines, folder
from aitai_table.calibration import Calibration, calibrate
from aitai_table.described import DescribedFamily
from aitai_table.model import Prediction, TableModel, open_model
from aitai_table.plan import BATCH_SIZE, Plan
from aitai_table.reading.read import Row
from aitai_table.saved import ADAPTER, Saved
from aitai_table.scores import (
    BUILT_IN_TRAINING,
    COMMON,
    PROMPTED,
    UNTRAINED,
    Candidate,
    Copied,
    Result,
    exact_marks,
    score,
)
from aitai_table.task import TableFamily

if TYPE_CHECKING:
    from aitai_table.fit.loop import Step, SupervisedTraining

BUILT_IN = "built-in"
START = """

The built-in training scores {score} on the test. Yours is used only if it scores more. Start from \
the built-in job.
job.toml:
```toml
{job}```
taskset.py:
```python
{taskset}```"""


class Progress(Protocol):
    def stage(self, text: str) -> None: ...

    def step(self, step: "Step") -> None: ...

    def candidate(self, candidate: Candidate) -> None: ...


def is_in_process(setup: Setup) -> bool:
    """On any other backend the built-in training is a job, which cannot stop early or resume."""
    return bool(setup.settings["backend.name"] == "local")


class Training:
    """The built-in training, and `jobs` jobs by the agent."""

    def __init__(
        self, family: TableFamily, saved: Saved, plan: Plan, setup: Setup, jobs: int
    ) -> None:
        self._family, self._plan, self._setup, self._jobs = family, plan, setup, jobs
        self._split, self._seed, self._saved = family.split, setup.settings["seed"], saved
        # Jobs are scored on the validation rows. The table's hidden rows are no part of the task.
        validating = attrs.evolve(self._split, hidden=self._split.validation, has_test=True)
        family = attrs.evolve(family, split=validating)
        self._instance = setup.task(family, self._seed, name="table", secret="")
        self._instance.development = self._instance.hidden
        job_model = self._instance.task.limits.models[0]
        self._saved_job = attrs.evolve(
            saved, base=job_model, wording=family.wording, is_encoder=False, is_literal=False
        )
        self._described = family if isinstance(family, DescribedFamily) else None
        if self._described:
            require_sound(self._instance.family, family.items(self._split.hidden))
        self._baselines: dict[str, Sequence[str]] = {}
        self._trained_on = {BUILT_IN: [row.input for row in self._known]}
        self._estimate: list[Prediction] = []
        self._candidates: list[Candidate] = []
        self._rows_seen: int | None = None

    @functools.cached_property
    def orchestrator(self) -> Orchestrator:
        # Beside the agent's jobs there are the built-in one, and the test of the pick.
        episodes = self._jobs + 2 + bool(self._described)
        return Orchestrator(self._setup, [self._instance], episodes, with_agent=bool(self._jobs))

    @property
    def fingerprint(self) -> str:
        """The same for two commands if one can go on from the other's checkpoint."""
        rows = self._split.train, self._split.validation
        facts = rows, self._saved, self._seed, self._plan.steps
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def run(self, out: Path, progress: Progress) -> Result:
        if not self._described:
            self._split.require_enough()
        self._out, self._progress = out, progress
        in_process = is_in_process(self._setup)
        if uses_jobs := self._jobs or self._described or not in_process:
            self.orchestrator.price.require_budget()
        with folder.claimed(out, self.fingerprint):
            built_in = self._fit() if in_process else None
            answers = aitai.block_on(self._run_jobs()) if uses_jobs else None
            after = self._answer_here(built_in) if built_in else answers or []
            spent_usd = self.orchestrator.price.budget.spent if uses_jobs else 0.0
            return self._report(after, spent_usd)

    @property
    def _known(self) -> list[Row]:
        """The rows that the tested model may have learned from."""
        is_estimate = self._described and self._described.is_estimate
        return [*(() if is_estimate else self._split.validation), *self._split.train]

    def _mark(self, rows: Sequence[Row], said: Sequence[str]) -> list[float]:
        if not self._described:
            return exact_marks(rows, said)
        pairs = zip(self._family.items(rows), said, strict=True)
        return list(itertools.starmap(self._instance.family.score, pairs))

    def _open(
        self, train: Sequence[Row], validation: Sequence[Row], checkpoint: Path
    ) -> tuple[TableModel, "SupervisedTraining"]:
        from aitai_table.fit.loop import SupervisedTraining

        device, precision = (self._setup.settings[f"backend.{k}"] for k in ("device", "precision"))
        model = open_model(self._saved, self._seed, device, precision)
        return model, SupervisedTraining(
            learner=model.learner,
            train=self._examples(train, model),
            validation=self._examples(validation, model),
            steps=self._plan.steps,
            batch_size=BATCH_SIZE,
            seconds=self._plan.seconds,
            seed=self._seed,
            checkpoint=checkpoint,
        )

    def _trial(self) -> list[float]:
        """What `_validate` finds of a model that is trained without the validation rows."""
        self._progress.stage("Training without the validation rows, to score on them.")
        with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
            rows = self._split.train, self._split.validation
            model, fit = self._open(*rows, Path(scratch, folder.CHECKPOINT))
            for step in fit.search():
                self._progress.step(step)
        self._estimate = list(model.answer(row.input for row in self._split.validation))
        return self._validate(model)

    def _fit(self) -> TableModel:
        self._progress.stage(f"Loading {self._saved.base}.")
        began, out, notes = time.monotonic(), self._out, None
        rows: Sequence[Sequence[Row]] = self._split.train, self._split.validation
        if self._described and self._described.is_few:
            notes, rows = self._trial(), [[*rows[0], *rows[1]]] * 2
        model, fit = self._open(rows[0], rows[1], out / folder.CHECKPOINT)
        if fit.state.best:
            self._progress.stage(f"Going on from step {fit.state.step:,}.")
        else:
            self._progress.stage("Reading the first rows.")
        if not fit.state.finish:
            for step in fit.search():
                if step.is_best:
                    folder.keep(out, model.saved, model.learner.save)
                self._progress.step(
                    step._replace(accuracy=None, loss=step.loss or 0) if notes else step
                )
            # Once the validation rows have been trained on, they can no longer say this.
            fit.state.notes = notes or self._validate(model)
        self._progress.stage("Finishing, with the validation rows added.")
        for step in fit.finish():
            self._progress.step(step)
        validation, *line = fit.state.notes
        model = _calibrated(model, line)
        folder.keep(out, model.saved, model.learner.save)
        (out / "job").mkdir(exist_ok=True)
        for name, text in {**self._job, **self._instance.task.files}.items():
            (out / "job" / name).write_text(text, "utf-8")
        self._rows_seen, seconds = fit.rows_seen, time.monotonic() - began
        self._add(
            Candidate(
                name=BUILT_IN,
                author="built-in",
                status="ok",
                validation=validation,
                seconds=seconds,
            )
        )
        return model

    def _examples(self, rows: Sequence[Row], model: TableModel) -> list[tuple[str, str]]:
        spell = str if model.saved.has_head else model.saved.wording.answer
        return [(row.input, spell(row.target)) for row in rows]

    def _validate(self, model: TableModel) -> list[float]:
        """The accuracy, and the line that calibrates a written answer. A head calibrates itself."""
        rows = self._split.validation
        said = list(model.answer(row.input for row in rows))
        marks = self._mark(rows, [each.prediction for each in said])
        if model.saved.has_head:
            return [statistics.fmean(marks)]
        line = calibrate([each.confidence or 0 for each in said], [each == 1 for each in marks])
        return [statistics.fmean(marks), line.slope, line.shift]

    @property
    def _job(self) -> dict[str, str]:
        return dict(self._family.reference_job(self._instance.task))

    async def _run_jobs(self) -> list[Prediction] | None:
        """It gives the answers to the hidden rows, if they have to come from the backend."""
        parent, instance = self._out / folder.CANDIDATES, self._instance
        async with self.orchestrator.open(parent):
            if not self._candidates:
                self._progress.stage("Training the built-in job.")
                await self._built_in_job(parent / BUILT_IN)
            found, job = self._candidates[0].validation, self._job
            shown = "nothing" if found is None else f"{found:.3f}"
            start = START.format(score=shown, job=job["job.toml"], taskset=job["taskset.py"])
            instance.task = attrs.evolve(instance.task, brief=instance.task.brief + start)
            await together(self._agent_job(parent, n + 1) for n in range(self._jobs))
            if (best := self._best).validation is None:
                raise AitaiError(f"No job gave a model. The built-in one: {best.error}")
            rows = self._split.hidden
            if described := self._described:
                self._progress.stage(f"Asking the untrained model {len(rows):,} rows, twice.")
                for name, examples in (UNTRAINED, []), (PROMPTED, self._known):
                    replies = await self._answer(described.prompted(rows, examples), None)
                    self._baselines[name] = list(map(self._saved.wording.read, replies))
            if is_in_process(self._setup):
                return None
            self._adopt(parent / best.name, self._saved_job)
            self._progress.stage(f"Testing on {len(self._split.hidden):,} rows.")
            items = self._family.items(rows)
            if not described:
                self._baselines[UNTRAINED] = await self._answer(items, None)
            elif self._candidates[0].validation is not None:
                own = parent / BUILT_IN / ADAPTER
                self._baselines[BUILT_IN_TRAINING] = await self._answer(items, own)
            after = await self._answer(items, self._out / ADAPTER)
            return [Prediction(each, None) for each in after]

    async def _built_in_job(self, place: Path) -> None:
        if isinstance(job := await self.orchestrator.validate(self._instance, self._job), list):
            raise ConfigError(f"No job can be made from this table: {job[0]} Try a lower --cut.")
        _, outcome = await self.orchestrator.train(self._instance, job, place)
        self._add(_candidate(place.name, outcome))

    async def _agent_job(self, parent: Path, number: int) -> None:
        seed, name = aitai.derive_seed(self._seed, number), f"agent-{number}"
        _, outcome = await self.orchestrator.play(self._instance, seed, parent / name)
        if outcome.trained:
            start = self._family.prompt_start
            self._trained_on[name] = [each.removeprefix(start) for each in outcome.trained.prompts]
        self._add(_candidate(name, outcome))

    def _add(self, candidate: Candidate) -> None:
        self._candidates.append(candidate)
        self._candidates.sort(key=lambda each: (each.name != BUILT_IN, len(each.name), each.name))
        self._progress.candidate(candidate)

    @property
    def _best(self) -> Candidate:
        """A tie goes to the built-in training."""
        return max(self._candidates, key=lambda c: -1 if c.validation is None else c.validation)

    def _adopt(self, place: Path, saved: Saved) -> None:
        folder.keep(self._out, saved, lambda new: shutil.copytree(place / ADAPTER, new / ADAPTER))
        shutil.rmtree(self._out / "job", ignore_errors=True)
        shutil.copytree(place / "job", self._out / "job")

    async def _answer(self, items: Sequence[Item], adapter: Path | None) -> list[str]:
        answers = await self.orchestrator.answer(
            self._instance, items, self._saved_job.base, adapter
        )
        return [self._family.wording.read(each) for each in answers.replies]

    def _answer_here(self, built_in: TableModel) -> list[Prediction]:
        model, texts = built_in, [row.input for row in self._split.hidden]
        if (name := self._best.name) != BUILT_IN:
            parent = self._out / folder.CANDIDATES
            (parent / BUILT_IN).mkdir(parents=True)
            folder.keep(parent / BUILT_IN, built_in.saved, built_in.learner.save)
            device = self._setup.settings["backend.device"]
            model = open_model(self._saved_job, parent / name, device)
            model = _calibrated(model, self._validate(model)[1:])
            self._adopt(parent / name, model.saved)
        self._progress.stage(f"Testing on {len(texts):,} rows.")
        if not (described := self._described):
            before = built_in.learner.guess(texts, [row.target for row in self._split.train])
            read = str if built_in.saved.has_head else built_in.saved.wording.read
            self._baselines[UNTRAINED] = list(map(read, before))
            return list(model.answer(texts))
        own = self._estimate if described.is_estimate else list(built_in.answer(texts))
        self._baselines[BUILT_IN_TRAINING] = [each.prediction for each in own]
        return own if model is built_in else list(model.answer(texts))

    def _copied(self, after: Sequence[Prediction]) -> Copied | None:
        """A whole table's rows are the user's own sample, in which alike rows belong."""
        if not self._described and self._best.name == BUILT_IN:
            return None
        rows = self._split.hidden
        found = nearly_repeated([row.input for row in rows], self._trained_on[self._best.name])
        marks = self._mark(rows, [each.prediction for each in after])
        rest = [mark for mark, is_copied in zip(marks, found, strict=True) if not is_copied]
        return Copied(sum(found), statistics.fmean(rest) if rest else None) if any(found) else None

    def _report(self, after: list[Prediction], spent_usd: float) -> Result:
        wording, rows, before = self._saved.wording, self._split.hidden, self._baselines[UNTRAINED]
        known, texts = self._known, [row.input for row in rows]
        self._progress.stage("Training the TF-IDF baseline.")
        lexical = baselines.tfidf(known, texts, bool(wording.labels))
        name = "TF-IDF with logistic regression" if wording.labels else "TF-IDF, nearest row"
        others = {COMMON: baselines.most_common(known, texts), **self._baselines, name: lexical}
        result = Result(
            model=(self._saved if self._best.name == BUILT_IN else self._saved_job).base,
            agent=self._setup.agent if self._jobs else None,
            candidates=tuple(self._candidates),
            chosen=self._best.name,
            rows_seen=self._rows_seen,
            scores=score(rows, wording, after, others, self._mark),
            is_estimate=bool(self._described and self._described.is_estimate),
            copied=self._copied(after),
            spent_usd=spent_usd,
            folder=self._out.absolute(),
        )
        with (self._out / "hidden.jsonl").open("w", encoding="utf-8") as file:
            for row, old, (new, confidence), other in zip(
                rows, before, after, lexical, strict=True
            ):
                given = {"input": row.input, "target": row.target}
                said = {"before": old, "after": new, "confidence": confidence, "tfidf": other}
                file.write(json.dumps(given | said, ensure_ascii=False) + "\n")
        (self._out / "result.json").write_text(json.dumps(result.to_json(), indent=1), "utf-8")
        return result


def _calibrated(model: TableModel, line: Sequence[float]) -> TableModel:
    return TableModel(attrs.evolve(model.saved, calibration=Calibration(*line)), model.learner)


def _candidate(name: str, outcome: JobOutcome) -> Candidate:
    # Not `post`, which takes a row for leaked when its text is part of a longer training row.
    scores = outcome.after and outcome.after.scores
    return Candidate(
        name=name,
        author="built-in" if name == BUILT_IN else "agent",
        status=outcome.result.status,
        validation=sum(scores) / len(scores) if scores else None,
        seconds=outcome.result.seconds,
        error=outcome.result.error,
    )
