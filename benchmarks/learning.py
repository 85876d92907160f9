"""Plays four agents on the same fresh tasks: the experiment of docs/learning.md.

    aitai run examples/learn.toml --out RUN
    python benchmarks/learning.py OUT --run RUN [--arms trained ...]
    python benchmarks/learning_summary.py OUT RUN

An episode that is in OUT is not played again, and several processes may share OUT.
"""

import argparse
import asyncio
import itertools
import tempfile
from functools import partial
from pathlib import Path

import attrs
import results
from arms import Arms

import aitai
from aitai import logs
from aitai.agent import Agent
from aitai.assignment import Assignment
from aitai.config import Choice, Config
from aitai.job.runner import JobRunner
from aitai.registry import Registry, installed
from aitai.run.start import load_config
from aitai.seeds import derive
from aitai.session import Session
from aitai.store.reader import RunReader

CONFIG = Path(__file__).parents[1] / "examples" / "learn.toml"
ARMS = ("random", "untrained", "trained", "reference")


def assignments(config: Config, registry: Registry, count: int) -> list[Assignment]:
    """`count` tasks of the training families and as many held out, from seeds that no run uses."""
    sides = [itertools.cycle(names) for names in (config.tasks.train, config.tasks.held_out)]
    return [
        Assignment(registry.family(name), name, derive("learning", name, i), config.tasks, "fresh")
        for i in range(count)
        for name in map(next, sides)
    ]


def row(episode: aitai.Episode) -> results.Row:
    assert episode.reward, episode.job.error
    job = episode.job
    scores = {"reward": episode.reward.total, "pre": job.pre, "post": job.post}
    return {
        "id": episode.id,
        "family": episode.family,
        "status": job.status,
        "submissions": episode.submissions,
    } | {name: None if score is None else round(score, 4) for name, score in scores.items()}


class Experiment:
    def __init__(
        self, out: Path, run: Path | None, arms: list[str], count: int, held_out: bool
    ) -> None:
        registry, self._out, self._arms = installed(), out, arms
        self._config = config = load_config(CONFIG, [], registry)
        checkpoints: dict[str, Path | None] = {"untrained": None} if "untrained" in arms else {}
        if "trained" in arms:
            with RunReader(run) as store:
                checkpoints["trained"] = store.checkpoint()
        self._policy = Arms(dict(config.policy.options), checkpoints)
        registry.add(self)
        tasks = assignments(config, registry, count)
        self._tasks = [t for t in tasks if t.name in config.tasks.held_out or not held_out]
        agent = Agent(attrs.evolve(config, policy=Choice("arms")))
        self._session = Session(agent, registry, [self._tasks[0].task.limits], 1)

    @aitai.hookimpl
    def aitai_policy_trainers(self) -> list[aitai.Plugin[aitai.Policy]]:
        return [aitai.Plugin("arms", "", lambda _: self._policy)]

    async def run(self, scratch: Path) -> None:
        async with self._session.open(scratch):
            for given in self._tasks:
                runner, self._policy.family = self._session.runner(given), given.family
                for arm in self._arms:
                    folder = self._out / f"{arm}-{given.name}-{given.seed}"
                    await results.once(folder, partial(self._play, runner))

    async def _play(self, runner: JobRunner, folder: Path) -> results.Row:
        return row(await self._session.episode(runner, runner.assignment.seed, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--run", type=Path, help="its last checkpoint is the trained agent")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--tasks", type=int, default=24, help="a side")
    parser.add_argument("--held-out", action="store_true", help="play that side only")
    options = parser.parse_args()
    if "trained" in options.arms and not options.run:
        parser.error("The trained arm needs --run.")
    logs.configure()
    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(
            options.out, options.run, options.arms, options.tasks, options.held_out
        )
        asyncio.run(experiment.run(Path(scratch)))
