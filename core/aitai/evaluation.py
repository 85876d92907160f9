"""Scores an agent on fixed tasks. The task, not the episode, is the unit of every interval."""

import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import attrs

from aitai import intervals
from aitai.agent import Agent
from aitai.assignment import Assignment
from aitai.errors import AitaiError
from aitai.events import Episode
from aitai.intervals import Interval
from aitai.job.files import require_empty
from aitai.job.runner import JobRunner
from aitai.registry import Registry
from aitai.seeds import derive, hidden_seed
from aitai.session import Session, together
from aitai.tasks import Level

LONGEST_STREAK = 4


@attrs.frozen(kw_only=True)
class TaskScore:
    """Means over the task's episodes that could be scored; None where there was none."""

    family: str
    task_seed: int
    reward: float | None
    valid_rate: float | None
    gain: float | None
    episodes: tuple[Episode, ...]


@attrs.frozen(kw_only=True)
class Scores:
    reward: Interval
    valid_rate: Interval
    gain: Interval


@attrs.frozen(kw_only=True)
class Report(Scores):
    agent: str
    level: Level
    seed: int
    families: Mapping[str, Scores | None]
    infra_failed: int
    spent_usd: float
    tasks: tuple[TaskScore, ...]


class Evaluation:
    def __init__(
        self, agent: Agent, registry: Registry, families: Sequence[str], tasks: int, episodes: int
    ) -> None:
        """`tasks` for each family, and `episodes` for each task."""
        self._agent, self._episodes, self._streak = agent, episodes, 0
        config, secret = agent.config, hidden_seed(agent.config.seed)
        self._assignments = [
            # By the name alone, a family in a file has the same tasks wherever the file is.
            Assignment(family, name, derive(config.seed, "eval", name, i), config.tasks, secret)
            for name, family in {Path(n).name: registry.family(n) for n in families}.items()
            for i in range(tasks)
        ]
        self.episodes = len(self._assignments) * episodes
        limits = [each.task.limits for each in self._assignments]
        self.session = Session(agent, registry, limits, self.episodes)

    async def run(self, out: Path, show: Callable[[Episode], None]) -> Report:
        """The report is also left in `out` as `eval.json`."""
        require_empty(out)
        async with self.session.open(out):
            runners = [self.session.runner(each) for each in self._assignments]
            episodes = await together(
                self._play(runner, out / "episodes" / f"{number:03}-{member:02}", member, show)
                for number, runner in enumerate(runners)
                for member in range(self._episodes)
            )
        size = self._episodes
        tasks = tuple(_task(episodes[i : i + size]) for i in range(0, len(episodes), size))
        if (overall := _summarise(tasks)) is None:
            raise AitaiError(f"No episode could be scored. The last: {episodes[-1].job.error}")
        names = dict.fromkeys(task.family for task in tasks)
        report = Report(
            **attrs.asdict(overall, recurse=False),
            agent=self._agent.name,
            level=self._agent.config.tasks.level,
            seed=self._agent.config.seed,
            families={name: _summarise([t for t in tasks if t.family == name]) for name in names},
            infra_failed=sum(each.reward is None for each in episodes),
            spent_usd=self.session.spent_usd,
            tasks=tasks,
        )
        (out / "eval.json").write_text(json.dumps(attrs.asdict(report), indent=1), "utf-8")
        return report

    async def _play(
        self, runner: JobRunner, folder: Path, member: int, show: Callable[[Episode], None]
    ) -> Episode:
        episode = await self.session.episode(runner, derive(runner.assignment.seed, member), folder)
        show(episode)
        self._streak = 0 if episode.reward else self._streak + 1
        if self._streak >= LONGEST_STREAK:
            raise AitaiError(
                f"{self._streak} episodes in a row failed for reasons outside the agent. "
                f"The last: {episode.job.error}"
            )
        return episode


def _task(episodes: Sequence[Episode]) -> TaskScore:
    rows = [(e.reward.total, e.job.status != "invalid", e.job.gain) for e in episodes if e.reward]
    total, valid, gain = map(statistics.fmean, zip(*rows, strict=True)) if rows else [None] * 3
    return TaskScore(
        family=episodes[0].family,
        task_seed=episodes[0].task_seed,
        reward=total,
        valid_rate=valid,
        gain=gain,
        episodes=tuple(episodes),
    )


def _summarise(tasks: Sequence[TaskScore]) -> Scores | None:
    if not (rewards := [each.reward for each in tasks if each.reward is not None]):
        return None
    return Scores(
        reward=intervals.bootstrap(rewards),
        valid_rate=intervals.proportion([t.valid_rate for t in tasks if t.valid_rate is not None]),
        gain=intervals.bootstrap([each.gain for each in tasks if each.gain is not None]),
    )
