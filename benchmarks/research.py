"""One experiment, three, and the best of three independent tries: the table of docs/research.md.

python benchmarks/research.py OUT [--agent RUN] [--tasks 12]

A task that is in OUT is not played again, and several processes may share OUT.
"""

import argparse
import asyncio
import copy
import statistics
import tempfile
from functools import partial
from pathlib import Path

import results
from learning import CONFIG, assignments

from aitai import intervals, logs
from aitai.agent import find_agent
from aitai.assignment import Assignment
from aitai.registry import installed
from aitai.seeds import derive
from aitai.session import Session

TRIES = 3
WAYS = {"one": "one experiment", "series": "up to three", "best": "best of three independent tries"}


async def compare(single: Session, series: Session, given: Assignment, folder: Path) -> results.Row:
    """The best try is picked on the development items, which is all that an agent could see."""
    development = copy.copy(given)
    development.hidden = given.development
    runner, judge, tries = single.runner(given), single.runner(development), []
    for number in range(TRIES):
        place = folder / f"try-{number}"
        _, outcome = await single.play(runner, derive(given.seed, number), place)
        score = -1.0
        if trained := outcome.trained:
            model = outcome.result.model
            score = (await judge.test(trained, model, place.name, place / "adapter")).result.post
        tries.append((score, outcome.result.gain))
    episode = await series.episode(series.runner(given), given.seed, folder / "series")
    return {
        "task": folder.name,
        "one": statistics.fmean(gain for _, gain in tries),
        "best": max(tries, key=lambda each: each[0])[1],
        "series": episode.job.gain,
        "experiments": episode.experiments,
        "submitted_best": bool(episode.submitted)
        and episode.series[episode.submitted - 1].gain == max(e.gain for e in episode.series),
    }


async def play(out: Path, agent: str | None, count: int, scratch: Path) -> None:
    registry = installed()
    agents = [
        find_agent(agent, CONFIG, [f"episode.experiments={n}"], registry, ("policy",))
        for n in (1, TRIES)
    ]
    tasks = assignments(agents[0].config, registry, count)[:count]
    single, series = (Session(each, registry, [tasks[0].task.limits], 1) for each in agents)
    series.backend = single.backend
    async with single.open(scratch / "single"), series.open(scratch / "series"):
        for given in tasks:
            folder = out / f"{given.name}-{given.seed}"
            await results.once(folder, partial(compare, single, series, given))


def report(out: Path) -> None:
    rows = results.read(out)
    gains = {way: [row[way] for row in rows] for way in WAYS}
    print(f"{len(rows)} tasks; {statistics.fmean(r['experiments'] for r in rows):.1f} in a series")
    for way, label in WAYS.items():
        against = "" if way == "one" else f"{intervals.paired(gains[way], gains['one']):+.2f}"
        print(f"| {label} | {intervals.bootstrap(gains[way]):.2f} | {against} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--agent", help="a run or a checkpoint; by default the untrained agent")
    parser.add_argument("--tasks", type=int, default=12)
    options = parser.parse_args()
    logs.configure()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(play(options.out, options.agent, options.tasks, Path(scratch)))
    report(options.out)
