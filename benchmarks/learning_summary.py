"""Prints the tables of docs/learning.md from the data beside it.

    python benchmarks/learning_summary.py [OUT RUN...]

With the OUT of benchmarks/learning.py and some default runs, it first writes that data.
"""

import collections
import csv
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import learning
from results import Row, read

from aitai import bootstrap, difference, read_run

DATA = Path(__file__).parents[1] / "docs" / "learning"
TRAINED = "builtin:trained"
START = "builtin:start"
RIVALS = ("rival:fixed", "rival:tpe-4", "reference")
ARMS = (START, TRAINED, *RIVALS, f"misled:{TRAINED}")
SEEDS = {seed: f"runs/long-{seed}/checkpoints/0006" for seed in "012"}
RANGES = {"reward": (0, 1), "gain": (-1, 1)}

Table = Iterator[list[str]]


def task_of(row: Row) -> str:
    return f"{row['task']} {row['kind']}"


def by_task(rows: Sequence[Row], arm: str, measure: str) -> dict[str, float]:
    """A task that the arm played more than once counts once, with its mean."""
    values = collections.defaultdict(list)
    for row in (each for each in rows if each["arm"] == arm):
        values[task_of(row)].append(float(row[measure]))
    return {task: statistics.fmean(values[task]) for task in sorted(values)}


def mean(rows: Sequence[Row], arm: str, measure: str) -> str:
    return f"{statistics.fmean(by_task(rows, arm, measure).values()):z.2f}"


def lead(rows: Sequence[Row], new: str, old: str, measure: str) -> str:
    """Task by task."""
    ahead, behind = (by_task(rows, arm, measure) for arm in (new, old))
    return f"{difference([(ahead[t], behind[t]) for t in behind], RANGES[measure]):+z.2f}"


def runs(rows: Sequence[Row]) -> Table:
    yield ["seed", "reward before", "after", "change", "gain before", "after", "change"]
    seeds = {
        seed: [r for r in rows if r["seed"] == seed] for seed in sorted({r["seed"] for r in rows})
    }
    families = {f"all, `{f}`": [r for r in rows if r["family"] == f] for f in learning.HELD_OUT}
    for label, some in (seeds | families | {"all": rows}).items():
        reward, gain = (
            (mean(some, "before", m), mean(some, "after", m), lead(some, "after", "before", m))
            for m in RANGES
        )
        yield [label, *reward, *gain]


def as_runs(rows: Sequence[Row]) -> list[Row]:
    """Each of the longer runs, with the agent that it began from."""
    return [
        {**row, "seed": seed, "arm": "before" if row["arm"] == START else "after"}
        for seed, arm in SEEDS.items()
        for row in rows
        if row["arm"] in (START, arm)
    ]


def rivals(title: str, rows: Sequence[Row]) -> Table:
    """It counts only the tasks that all of its arms have played."""
    yield [title, "tasks", "valid", "reward", "gain", "trained agent's lead in gain"]
    arms = {arm: set(played) for arm in ARMS if (played := by_task(rows, arm, "gain"))}
    shared = set.intersection(*arms.values())
    rows = [each for each in rows if task_of(each) in shared]
    for arm in arms:
        valid = statistics.fmean(each["status"] != "invalid" for each in rows if each["arm"] == arm)
        gain = bootstrap(list(by_task(rows, arm, "gain").values()), RANGES["gain"])
        ahead = "" if arm == TRAINED else lead(rows, TRAINED, arm, "gain")
        reward = mean(rows, arm, "reward")
        yield [f"`{arm}`", str(gain.n), f"{valid:.0%}", reward, f"{gain:z.2f}", ahead]


def write_data(out: Path, *folders: Path) -> None:
    rows = []
    for run in map(read_run, folders):
        for episode in (each for each in run.episodes if each.held_out):
            given = learning.SETUP.task(episode.family, episode.task_seed)
            row = learning.row("after" if episode.step else "before", given, episode)
            rows.append({"seed": run.config["seed"]} | row)
    for name, some in ("runs.csv", rows), ("comparison.csv", read(out)):
        with (DATA / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(some[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(some)


def tables() -> Iterator[Table]:
    first, rows = (
        list(csv.DictReader((DATA / name).read_text("utf-8").splitlines()))
        for name in ("runs.csv", "comparison.csv")
    )
    held_out = [each for each in rows if each["family"] in learning.HELD_OUT]
    training = [each for each in rows if each["family"] not in learning.HELD_OUT]
    yield runs(first)
    yield runs(as_runs(held_out))
    yield rivals("training families", training)
    yield rivals("clean half", [each for each in training if each["kind"] == "examples"])
    yield rivals("messy half", [each for each in training if each["kind"] == "messy"])
    yield rivals("held-out families", held_out)


if __name__ == "__main__":
    if sys.argv[1:]:
        write_data(*map(Path, sys.argv[1:]))
    for head, *body in tables():
        head_line, *lines = (f"| {' | '.join(cells)} |" for cells in (head, *body))
        text = "\n".join([head_line, "|---" * len(head) + "|", *lines])
        print(re.sub(r"-(?=\d\.\d)", "\N{MINUS SIGN}", text), end="\n\n")
