"""An episode's experiments: jobs that train while the agent waits, scored on development items.

Nothing here touches a hidden item, so nothing that the agent is told can depend on one.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from aitai.config.run import EpisodeConfig
from aitai.errors import InfraError, JobError
from aitai.job.files import encoded, write_folder
from aitai.job.runner import JobRunner
from aitai.job.validate import evenly
from aitai.types.backend import Job, JobSpec, Rollout, Trained
from aitai.types.events import JobResult
from aitai.types.tasks import Task

CURVE_POINTS, SAMPLES, MESSAGES, CHARACTERS = 10, 3, 6, 200


@attrs.frozen(kw_only=True)
class Experiment:
    files: Mapping[str, str]
    spec: JobSpec
    result: JobResult
    """Its scores are on the development items."""
    trained: Trained | None
    cost: float
    """Seconds of the episode's compute."""


def compute_budget(task: Task, config: EpisodeConfig) -> float:
    return config.compute_seconds or config.experiments * task.limits.seconds


class Research:
    def __init__(self, runner: JobRunner, config: EpisodeConfig, folder: Path) -> None:
        """`folder` is the episode's, and names it."""
        self._runner, self._config, self._folder = runner, config, folder
        self._budget = compute_budget(runner.instance.task, config)
        self.done: list[Experiment] = []

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._budget - sum(each.cost for each in self.done))

    @property
    def left(self) -> int:
        return self._config.experiments - len(self.done) if self.seconds_left else 0

    async def run(self, files: Mapping[str, str], spec: JobSpec) -> str:
        folder = experiment_folder(self._folder, len(self.done) + 1)
        shutil.rmtree(folder, ignore_errors=True)
        job = Job(encoded(files), spec)
        write_folder(folder / "job", job.files)
        outcome = await self._runner.experiment(
            job, self._folder.name, folder / "adapter", self.seconds_left
        )
        result, trained = outcome.result, outcome.trained
        if result.status == "infra_failed":
            raise InfraError(result.error or "")
        # A backend does not say how long a failed job ran, so that is charged an equal share.
        cost = result.nominal_seconds or result.seconds or self._budget / self._config.experiments
        if trained:
            trained = attrs.evolve(trained, samples=_spread(trained.samples))
        self.done.append(
            Experiment(files=dict(files), spec=spec, result=result, trained=trained, cost=cost)
        )
        left = f"{self.left} experiments and {self.seconds_left:.0f} seconds are left."
        return f"{self._summary(len(self.done))} {left}"

    def get(self, number: int) -> Experiment:
        if not 1 <= number <= len(self.done):
            known = f"Give 1 to {len(self.done)}." if self.done else "Run one first."
            raise JobError(f"There is no such experiment. {known}")
        return self.done[number - 1]

    def read(self, number: int) -> str:
        """A few thousand characters at most, whatever the job did."""
        experiment, lines = self.get(number), [self._summary(number)]
        losses = experiment.trained.losses if experiment.trained else ()
        for name, curve in ("Supervised loss", losses), ("Mean reward", experiment.result.curve):
            if steps := evenly(len(curve), CURVE_POINTS):
                points = ", ".join(f"{step + 1}: {curve[step]:.3g}" for step in steps)
                lines.append(f"{name} by step: {points}")
        for sample in experiment.trained.samples if experiment.trained else ():
            lines.append(f"A rollout of the last step, with reward {sample.reward:.3g}:")
            lines += [f"{each.role}: {_cut(each.content)}" for each in sample.chat[-MESSAGES:]]
        return "\n".join(lines)

    def _summary(self, number: int) -> str:
        result, cost = self.get(number).result, self.get(number).cost
        ending = f"failed: {result.error}"
        if result.status == "ok":
            ending = f"took the development score from {result.pre:.2f} to {result.post:.2f}."
        return f"Experiment {number} {ending} It cost {cost:.0f} seconds."


def drop_adapters(folder: Path) -> None:
    for adapter in folder.glob("experiments/*/adapter"):
        shutil.rmtree(adapter, ignore_errors=True)


def experiment_folder(folder: Path, number: int) -> Path:
    return folder / "experiments" / str(number)


def _spread(samples: Sequence[Rollout]) -> tuple[Rollout, ...]:
    """From the best to the worst."""
    ranked = sorted(dict.fromkeys(samples), key=lambda each: -each.reward)
    return tuple(ranked[place] for place in evenly(len(ranked), SAMPLES))


def _cut(text: str) -> str:
    half = CHARACTERS // 2
    return text if len(text) <= CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
