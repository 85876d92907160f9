"""Scores an agent on fixed tasks. The task, not the episode, is the unit of every interval."""

import collections
import json
import shutil
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai.blocking import together
from aitai.errors import AitaiError, ConfigError
from aitai.run.episodes import Slot
from aitai.run.orchestrator import IN_FLIGHT, Orchestrator
from aitai.run.results import intervals
from aitai.run.results.intervals import Interval
from aitai.run.setup import Setup
from aitai.seeds import derive_seed, digest
from aitai.store.folders import UNFINISHED, results_folder
from aitai.store.reader import DATABASE
from aitai.store.writer import RunWriter, open_store
from aitai.tasks.instance import TaskInstance
from aitai.types.events import Episode
from aitai.types.tasks import Level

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
    conditions: Mapping[str, Any] = attrs.field(factory=dict, hash=False)
    """All but the agent that decides these scores. Others compare only if theirs are equal."""


@attrs.frozen(kw_only=True)
class Scores:
    reward: Interval
    valid_rate: Interval
    gain: Interval


@attrs.frozen(kw_only=True)
class EvaluationReport(Scores):
    """The scores over all tasks, with 95% intervals, then those of each family and each task."""

    agent: str
    level: Level
    seed: int
    families: Mapping[str, Scores | None]
    infra_failed: int
    spent_usd: float
    tasks: tuple[TaskScore, ...]


class Evaluation:
    """Plays `tasks` tasks of each family, `episodes` times each, and never updates the agent.

    The families are by default the config's held-out ones. An episode that the infrastructure lost
    is played once more at the end.
    """

    def __init__(
        self, setup: Setup, families: Sequence[str] = (), tasks: int = 8, episodes: int = 1
    ) -> None:
        config = setup.config
        named = setup.registry.families(families)
        self.families = named or config.tasks.held_out or setup.train_families
        self._setup, self._episodes, self._streak = setup, episodes, 0
        self._outage: AitaiError | None = None
        self._tasks = [
            setup.task(family, derive_seed(config.seed, "eval", name, i), name=name)
            for family, name in _labels(self.families).items()
            for i in range(tasks)
        ]
        self.orchestrator = Orchestrator(setup, self._tasks, len(self._tasks) * episodes)

    async def run(
        self, out: Path, show: Callable[[Episode], object], *, resume: bool = False
    ) -> EvaluationReport:
        """`show` is given each episode as it ends. The report is also saved as `out`/eval.json."""
        slots = [
            Slot(
                task=task,
                seed=derive_seed(task.seed, member),
                folder=out / "episodes" / f"{number:03}-{member:02}",
                resumes=True,
            )
            for number, task in enumerate(self._tasks)
            for member in range(self._episodes)
        ]
        price = self.orchestrator.price
        price.require_budget()
        if resume and not ((out / DATABASE).is_file() and (out / UNFINISHED).is_file()):
            raise ConfigError(f"{out} holds no stopped evaluation. Leave out --resume.")
        with (
            results_folder(out, redone=UNFINISHED if resume else "*"),
            open_store(out, self._setup.config, is_new=not resume) as store,
        ):
            self._require_same(store)
            async with self.orchestrator.start(store):
                episodes = await self._play_all(slots, show)
                for place, slot in enumerate(slots):
                    if not episodes[place].reward and price.budget.hold([slot.id]):
                        [episodes[place]] = await self._play_all([slot], show)
        size = self._episodes
        tasks = tuple(
            _task(episodes[i * size : (i + 1) * size], self._conditions(task))
            for i, task in enumerate(self._tasks)
        )
        if (overall := _summarise(tasks)) is None:
            raise AitaiError(f"No episode could be scored. The last: {episodes[-1].job.error}")
        names = dict.fromkeys(task.family for task in tasks)
        report = EvaluationReport(
            **attrs.asdict(overall, recurse=False),
            agent=self._setup.agent,
            level=self._setup.config.tasks.level,
            seed=self._setup.config.seed,
            families={name: _summarise([t for t in tasks if t.family == name]) for name in names},
            infra_failed=sum(each.reward is None for each in episodes),
            spent_usd=price.budget.spent,
            tasks=tasks,
        )
        (out / "eval.json").write_text(json.dumps(attrs.asdict(report), indent=1), "utf-8")
        return report

    def _conditions(self, task: TaskInstance) -> dict[str, Any]:
        keys = {
            key: value
            for key, value in self._setup.settings.items()
            if key.startswith(("reward.", "episode.")) and key not in self._setup.agents_own
        }
        limits = {f"limits.{k}": v for k, v in attrs.asdict(task.task.limits).items()}
        hidden = digest(tuple((item.prompt, item.answer) for item in task.hidden))[:16]
        return keys | limits | {"hidden items": hidden}

    def _require_same(self, store: RunWriter) -> None:
        """What a resume adds must be of the same agent, on the same tasks."""
        setup = self._setup
        work = setup.fixed_settings | {
            "agent": str(setup.checkpoint and setup.checkpoint.resolve())
        }
        work["tasks"] = digest((self._episodes, [self._conditions(each) for each in self._tasks]))
        begun = store.fact("evaluation") or work
        if differing := [key for key in begun | work if begun.get(key) != work.get(key)]:
            raise ConfigError(
                f"The evaluation in {store.folder} began with another {', '.join(differing)}. "
                "Give the same command and hidden key, or another --out."
            )
        store.record(evaluation=work)

    async def _play_all(
        self, slots: Sequence[Slot], show: Callable[[Episode], object]
    ) -> list[Episode]:
        """In an outage no episode begins, but those under way are paid for, and so may end."""
        waiting, played = iter(slots), {}

        async def work() -> None:
            while not self._outage and (slot := next(waiting, None)):
                played[slot.id] = await self._play(slot, show)

        await together(work() for _ in range(IN_FLIGHT))
        if self._outage:
            raise self._outage
        return [played[slot.id] for slot in slots]

    async def _play(self, slot: Slot, show: Callable[[Episode], object]) -> Episode:
        if episode := self.orchestrator.episodes.scored(slot.id):
            return episode
        episode, _ = await self.orchestrator.play_slot(slot)
        shutil.rmtree(slot.folder / "adapter", ignore_errors=True)
        show(episode)
        self._streak = 0 if episode.reward else self._streak + 1
        if self._streak == LONGEST_STREAK:
            self._outage = AitaiError(
                f"{self._streak} episodes in a row failed for reasons outside the agent. "
                f"The last: {episode.job.error}"
            )
        return episode


def _labels(families: Sequence[str]) -> dict[str, str]:
    """A file has the same tasks wherever it is, by its name alone, unless two share a name."""
    names = {each: Path(each).name for each in families}
    shared = [name for name, count in collections.Counter(names.values()).items() if count > 1]
    return {each: each if name in shared else name for each, name in names.items()}


def _task(episodes: Sequence[Episode], conditions: Mapping[str, Any]) -> TaskScore:
    rows = [(e.reward.total, e.job.status != "invalid", e.job.gain) for e in episodes if e.reward]
    total, valid, gain = map(statistics.fmean, zip(*rows, strict=True)) if rows else [None] * 3
    return TaskScore(
        family=episodes[0].family,
        task_seed=episodes[0].task_seed,
        reward=total,
        valid_rate=valid,
        gain=gain,
        episodes=tuple(episodes),
        conditions=conditions,
    )


def _summarise(tasks: Sequence[TaskScore]) -> Scores | None:
    if not (rewards := [each.reward for each in tasks if each.reward is not None]):
        return None
    return Scores(
        reward=intervals.bootstrap(rewards, tasks[0].episodes[0].reward_range),
        valid_rate=intervals.proportion([t.valid_rate for t in tasks if t.valid_rate is not None]),
        gain=intervals.bootstrap(
            [each.gain for each in tasks if each.gain is not None], intervals.GAIN
        ),
    )
