"""Plays four agents on the same fresh tasks: the experiment of docs/learning.md.

    aitai run examples/learn.toml --out RUN
    python benchmarks/learning.py OUT --run RUN [--arms trained ...]
    python benchmarks/learning_summary.py OUT RUN

An episode that is in OUT is not played again, and several processes may share OUT.
"""

import argparse
import asyncio
import itertools
import shutil
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import results
from arms import Arms

import aitai

CONFIG = Path(__file__).parents[1] / "examples" / "learn.toml"
ARMS = ("random", "untrained", "trained", "reference")


def fresh_tasks(setup: aitai.Setup, count: int) -> list[aitai.TaskInstance]:
    """`count` tasks of the training families and as many held out, from seeds that no run uses."""
    sides = [itertools.cycle(setup.settings[key]) for key in ("tasks.train", "tasks.held_out")]
    return [
        setup.task(name, aitai.derive_seed("learning", name, i), secret="fresh")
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
        self._out, self._arms = out, arms
        checkpoints: dict[str, Path | None] = {"untrained": None} if "untrained" in arms else {}
        if "trained" in arms:
            checkpoints["trained"] = aitai.read_status(run).checkpoint
        table = tomllib.loads(CONFIG.read_text("utf-8"))
        options = {key: value for key, value in table["policy"].items() if key != "name"}
        self._policy = Arms(options, checkpoints)
        setup = aitai.load_setup(None, table | {"policy": {"name": "arms"}}, plugins=[self])
        unseen, tasks = setup.settings["tasks.held_out"], fresh_tasks(setup, count)
        self._tasks = [each for each in tasks if each.name in unseen or not held_out]
        self._orchestrator = aitai.Orchestrator(setup, self._tasks, len(self._tasks) * len(arms))

    @aitai.hookimpl
    def aitai_policy_trainers(self) -> list[aitai.Plugin[aitai.Policy]]:
        return [aitai.Plugin("arms", "", lambda _: self._policy)]

    async def run(self, scratch: Path) -> None:
        async with self._orchestrator.open(scratch):
            for given in self._tasks:
                self._policy.family = given.family
                for arm in self._arms:
                    folder = self._out / f"{arm}-{given.name}-{given.seed}"
                    await results.once(folder, partial(self._play, given))

    async def _play(self, given: aitai.TaskInstance, folder: Path) -> results.Row:
        episode, _ = await self._orchestrator.play(given, given.seed, folder)
        shutil.rmtree(folder / "adapter", ignore_errors=True)
        return row(episode)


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
    with tempfile.TemporaryDirectory() as scratch:
        experiment = Experiment(
            options.out, options.run, options.arms, options.tasks, options.held_out
        )
        asyncio.run(experiment.run(Path(scratch)))
