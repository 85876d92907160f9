"""One experiment, three, and the best of three independent tries: a figure of docs/results.md.

python benchmarks/research.py OUT [--agent RUN] [--tasks 12]

A task that is in OUT is not played again, and several processes may share OUT.
"""

import argparse
import asyncio
import itertools
import statistics
import tempfile
from functools import partial
from pathlib import Path

import results

import aitai

TRIES = 3
FAMILIES = ("arithmetic", "normalising", "extraction", "multi-hop")
WAYS = {"one": "one experiment", "series": "up to three", "best": "best of three independent tries"}


async def compare(
    single: aitai.Orchestrator, series: aitai.Orchestrator, given: aitai.TaskInstance, folder: Path
) -> results.Row:
    """The best try is picked on the development items, which is all that an agent could see."""
    tries = []
    for number in range(TRIES):
        place = folder / f"try-{number}"
        tried, _ = await single.play(given, aitai.derive_seed(given.seed, number), place)
        score = -1.0
        if tried.job.status == "ok":
            answers = await single.answer(
                given, given.development, tried.job.model, place / "adapter"
            )
            score = statistics.fmean(answers.scores)
        tries.append((score, tried.job.gain))
    episode, _ = await series.play(given, given.seed, folder / "series")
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
    setups = [
        aitai.load_setup(
            None,
            {"episode.experiments": n, "policy.mode": "guided"},
            agent=agent,
            inherit=["policy"],
        )
        for n in (1, TRIES)
    ]
    names = itertools.islice(itertools.cycle(FAMILIES), count)
    tasks = [
        setups[0].task(name, aitai.derive_seed(0, "eval", name, i)) for i, name in enumerate(names)
    ]
    single, series = (aitai.Orchestrator(each, tasks, count * TRIES) for each in setups)
    async with single.open(scratch / "single"), series.open(scratch / "series"):
        for given in tasks:
            folder = out / f"{given.name}-{given.seed}"
            await results.once(folder, partial(compare, single, series, given))


def report(out: Path) -> None:
    rows = results.read(out)
    gains = {way: [row[way] for row in rows] for way in WAYS}
    print(f"{len(rows)} tasks; {statistics.fmean(r['experiments'] for r in rows):.1f} in a series")
    for way, label in WAYS.items():
        lead = aitai.bootstrap([row[way] - row["one"] for row in rows])
        against = "" if way == "one" else f"{lead:+.2f}"
        print(f"| {label} | {aitai.bootstrap(gains[way]):.2f} | {against} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--agent", help="a run or a checkpoint; by default the untrained agent")
    parser.add_argument("--tasks", type=int, default=12)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(play(options.out, options.agent, options.tasks, Path(scratch)))
    report(options.out)
