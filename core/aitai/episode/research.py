"""An episode's experiments: jobs that train while the agent waits, scored on development items.

Nothing here touches a hidden item, so nothing that the agent is told can depend on one.
"""

import asyncio
import itertools
import shutil
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from aitai.config.run import EpisodeConfig
from aitai.errors import InfraError, JobError
from aitai.job.diagnosis import blind_guess
from aitai.job.files import encoded, write_folder
from aitai.job.recorder import cut_short
from aitai.job.runner import JobOutcome, JobRunner
from aitai.job.validate import evenly
from aitai.types.backend import Job, JobSpec, Rollout, Trained
from aitai.types.events import JobResult
from aitai.types.tasks import Task

CURVE_POINTS, SAMPLES, MESSAGES, CHARACTERS, PRINTED = 10, 3, 6, 200, 800


@attrs.frozen(kw_only=True)
class Experiment:
    files: Mapping[str, str]
    spec: JobSpec
    result: JobResult
    """Its scores are on the development items."""
    trained: Trained | None
    cost: float
    """Seconds of the episode's compute."""
    mistakes: tuple[str, ...] = ()
    """A few of the development items that its model got wrong, in words."""


def compute_budget(task: Task, config: EpisodeConfig) -> float:
    return config.compute_seconds or config.experiments * task.limits.seconds


async def baselines(runner: JobRunner, episode: str) -> str:
    """For the brief: the development scores that an experiment has to beat."""
    # Imported late, since every command would otherwise pay for its libraries as it starts.
    from aitai.job.model_files import shape

    items = runner.instance.development
    lines = ["The development scores to beat:", f"- a blind guess: {blind_guess(items):.2f}"]
    for model in runner.instance.task.limits.models:
        score = statistics.fmean((await runner.answer(episode, model, None, items)).scores)
        found = await asyncio.to_thread(shape, model)
        layers = f" (layers 0 to {found.depth - 1})" if found else ""
        lines.append(f"- {model}{layers}, untrained: {score:.2f}")
    return "\n".join(lines)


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

    @property
    def models(self) -> dict[int, tuple[str, Path]]:
        return {
            number: (each.spec.model, experiment_folder(self._folder, number) / "adapter")
            for number, each in enumerate(self.done, 1)
            if each.result.status == "ok"
        }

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
        # If the backend does not say how long a job ran, that is charged an equal share.
        cost = result.nominal_seconds or result.seconds or self._budget / self._config.experiments
        if trained:
            trained = attrs.evolve(trained, samples=_spread(trained.samples))
        self.done.append(
            Experiment(
                files=dict(files),
                spec=spec,
                result=result,
                trained=trained,
                cost=cost,
                mistakes=tuple(itertools.islice(self._mistakes(outcome), SAMPLES)),
            )
        )
        left = f"{self.left} experiments and {self.seconds_left:.0f} seconds are left."
        return f"{self._summary(len(self.done))} {left}"

    def _mistakes(self, outcome: JobOutcome) -> Iterator[str]:
        if after := outcome.after:
            items = self._runner.instance.development
            for item, reply, score in zip(items, after.replies, after.scores, strict=True):
                if score < 1:
                    asked = f"the development item {_cut(item.prompt)!r}"
                    yield f"It replied {_cut(reply)!r} to {asked}, and scored {score:.2g}."

    def get(self, number: int) -> Experiment:
        if not 1 <= number <= len(self.done):
            known = f"Give 1 to {len(self.done)}." if self.done else "Run one first."
            raise JobError(f"There is no such experiment. {known}")
        return self.done[number - 1]

    def read(self, number: int) -> str:
        """A few thousand characters at most, whatever the job did."""
        lines = [self._summary(number)]
        if trained := self.get(number).trained:
            lines += _curves(trained)
            for sample in trained.samples:
                lines.append(f"A rollout of the last step, with reward {sample.reward:.3g}:")
                lines += [f"{each.role}: {_cut(each.content)}" for each in sample.chat[-MESSAGES:]]
            for group in (each for each in trained.groups[-1:] if each.values):
                held = _cut(", ".join(map(repr, group.values)))
                lines.append(f"For the prompt {_cut(group.prompt)!r}, the job's data holds {held}.")
            lines += [f"The job printed:\n{_cut(trained.printed, PRINTED)}"] * bool(trained.printed)
            lines += [f"Its crash:\n{_cut(trained.crash, PRINTED)}"] * bool(trained.crash)
        return "\n".join([*lines, *self.get(number).mistakes])

    def _summary(self, number: int) -> str:
        result, cost = self.get(number).result, self.get(number).cost
        ending = f"failed: {result.error}"
        if result.status == "ok":
            ending = f"took the development score from {result.pre:.2f} to {result.post:.2f}."
        if result.overlap:
            ending += f" It trained on {result.overlap:.0%} of those items, which cannot gain."
        found = result.diagnosis
        why = f" It gained little ({found.cause}). {found.detail}" if found.cause else ""
        return f"Experiment {number} {ending} It cost {cost:.0f} seconds.{why}"


def drop_adapters(folder: Path) -> None:
    for adapter in folder.glob("experiments/*/adapter"):
        shutil.rmtree(adapter, ignore_errors=True)


def experiment_folder(folder: Path, number: int) -> Path:
    return folder / "experiments" / str(number)


def _spread(samples: Sequence[Rollout]) -> tuple[Rollout, ...]:
    """From the best to the worst."""
    ranked = sorted(dict.fromkeys(samples), key=lambda each: -each.reward)
    return tuple(ranked[place] for place in evenly(len(ranked), SAMPLES))


def _curves(trained: Trained) -> Iterator[str]:
    curves = {"Supervised loss": trained.losses, "Mean reward": trained.rewards}
    names = list(dict.fromkeys(name for each in trained.steps for name in each.parts))
    for name in names[:SAMPLES] if len(names) > 1 else ():
        curves[f"Reward {name}"] = tuple(each.parts.get(name, 0) for each in trained.steps)
    curves["Share of groups with equal rewards"] = tuple(each.flat for each in trained.steps)
    for name, curve in curves.items():
        if steps := evenly(len(curve), CURVE_POINTS):
            yield f"{name} by step: " + ", ".join(f"{i + 1}: {curve[i]:.3g}" for i in steps)


def _cut(text: str, most: int = CHARACTERS) -> str:
    return cut_short(text, most)
