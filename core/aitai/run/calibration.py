"""Trains each family's reference job once on each base model, to see what a run would meet."""

import statistics
import time
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import attrs
import cattrs
import tomli_w

from aitai.blocking import together
from aitai.errors import AitaiError, ConfigError
from aitai.job.runner import JobOutcome
from aitai.run.orchestrator import Orchestrator
from aitai.run.results import intervals
from aitai.run.setup import Setup
from aitai.store.reader import RunReader, converter
from aitai.tasks.instance import TaskInstance
from aitai.types.backend import Job

FILE = "calibration.json"
FLOOR, CEILING = 0.05, 0.9

Verdict = Literal["learns", "no clear gain", "at the floor", "at the ceiling", "failed"]


@attrs.frozen(kw_only=True)
class Measurement:
    family: str
    model: str
    verdict: Verdict
    base: float | None = None
    gain: float | None = None
    noise: float | None = None
    """Half the width of the gain's 95% interval over the hidden items. Seeds add more."""
    seconds: float
    """Of a rented machine, with loading and scoring. On any other, of training alone."""
    usd: float
    error: str | None = None


@attrs.frozen(kw_only=True)
class Calibration:
    level: str
    backend: str
    jobs: tuple[Measurement, ...]
    seconds: float
    """From the start of the first job to the end of the last."""
    spent_usd: float

    @property
    def room_to_learn(self) -> dict[str, bool]:
        """For each family, whether any of its models learned."""
        learned = {each.family for each in self.jobs if each.verdict == "learns"}
        return {each.family: each.family in learned for each in self.jobs}

    def seconds_for(self, jobs: int) -> float:
        """How long the same machines would take over so many jobs."""
        return self.seconds * jobs / len(self.jobs)

    def job_seconds(self, setup: Setup) -> float:
        """The mean time of the jobs that a run with this setup would train."""
        tasks, backend = setup.config.tasks, setup.config.backend.name
        if (self.level, self.backend) != (tasks.level, backend):
            raise ConfigError(
                f"The calibration is of the {self.level} level on {self.backend}, and the run of "
                f"the {tasks.level} level on {backend}. Calibrate with the run's config."
            )
        timed = [each for each in self.jobs if each.verdict != "failed"]
        if missing := set(tasks.train) - {each.family for each in timed}:
            raise ConfigError(
                f"The calibration trained no job of {', '.join(sorted(missing))}. Calibrate with "
                "the run's families."
            )
        return statistics.fmean(each.seconds for each in timed if each.family in tasks.train)


def read_calibration(folder: Path) -> Calibration:
    try:
        return converter.loads((folder / FILE).read_bytes(), Calibration)
    except (OSError, ValueError, TypeError, cattrs.BaseValidationError) as error:
        raise ConfigError(
            f"{folder / FILE} is missing or damaged. Give the folder that `aitai calibrate` wrote."
        ) from error


def plan(setup: Setup) -> Orchestrator:
    """For one task of each training and held-out family."""
    tasks = setup.first_tasks()
    count = sum(len(each.task.limits.models) for each in tasks)
    orchestrator = Orchestrator(setup, tasks, count, with_agent=False)
    # No agent plays, and all the jobs are asked for at once.
    orchestrator.workload = attrs.evolve(
        orchestrator.workload, in_flight=count, experiments=1, samples=0
    )
    return orchestrator


async def calibrate(orchestrator: Orchestrator, out: Path) -> Calibration:
    """It leaves each job with its adapter, the store and `calibration.json` in `out`."""
    work = [(task, model) for task in orchestrator.tasks for model in task.task.limits.models]
    jobs = [await _reference_job(orchestrator, *each) for each in work]
    names = [f"job{number:02}" for number in range(len(work))]
    async with orchestrator.open(out, keep=True):
        began = time.monotonic()
        results = await together(
            orchestrator.train(task, job, out / name)
            for (task, _), job, name in zip(work, jobs, names, strict=True)
        )
        seconds = time.monotonic() - began
    with RunReader(out) as store:
        measured = [
            _measure(task.name, model, outcome, *store.machine_use(name))
            for (task, model), (_, outcome), name in zip(work, results, names, strict=True)
        ]
        spent = store.spent_usd()
    config = orchestrator.setup.config
    found = Calibration(
        level=config.tasks.level,
        backend=config.backend.name,
        jobs=tuple(measured),
        seconds=seconds,
        spent_usd=spent,
    )
    (out / FILE).write_text(converter.dumps(found, indent=1), "utf-8")
    return found


async def _reference_job(orchestrator: Orchestrator, task: TaskInstance, model: str) -> Job:
    files = dict(task.reference_job)
    table = tomllib.loads(files["job.toml"])
    table.setdefault("model", {})["name"] = model
    job = await orchestrator.validate(task, files | {"job.toml": tomli_w.dumps(table)})
    if isinstance(job, list):
        raise AitaiError(f"The reference job of {task.name} is not valid with {model}: {job[0]}")
    return job


def _measure(
    family: str, model: str, outcome: JobOutcome, rented_seconds: float, usd: float
) -> Measurement:
    result = outcome.result
    failed = Measurement(
        family=family,
        model=model,
        verdict="failed",
        seconds=rented_seconds or result.seconds or 0.0,
        usd=usd,
        error=result.error,
    )
    if result.pre is None or not (outcome.before and outcome.after):
        return failed
    noise = _noise(outcome.before.scores, outcome.after.scores)
    verdict = _verdict(result.pre, result.gain, noise)
    return attrs.evolve(failed, verdict=verdict, base=result.pre, gain=result.gain, noise=noise)


def _noise(before: Sequence[float], after: Sequence[float]) -> float:
    change = intervals.difference(zip(after, before, strict=True), within=(0, 1))
    return 1.0 if change.low is None or change.high is None else (change.high - change.low) / 2


def _verdict(base: float, gain: float, noise: float) -> Verdict:
    if base > CEILING:
        return "at the ceiling"
    if base + gain < FLOOR:
        return "at the floor"
    return "learns" if gain > noise else "no clear gain"
