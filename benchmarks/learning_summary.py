"""Prints the tables behind "Does the agent learn?" in docs/results.md.

    python benchmarks/learning_summary.py FOLDER...

A FOLDER is a default run, or the OUT of benchmarks/learning.py. A table whose episodes are in none
of them is left out.
"""

import collections
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import learning
from results import Row, read

from aitai import bootstrap, read_run
from aitai.run.results.intervals import difference

TRAINED = "builtin:trained"
START = "builtin:start"
BASELINES = ("rival:fixed", "rival:tpe-4", "reference")
ARMS = (START, TRAINED, *BASELINES, f"misled:{TRAINED}")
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


def baselines(title: str, rows: Sequence[Row]) -> Table:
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


def held_out_rows(folder: Path) -> Iterator[Row]:
    run = read_run(folder)
    for episode in (each for each in run.episodes if each.held_out):
        given = learning.SETUP.task(episode.family, episode.task_seed)
        row = learning.row("after" if episode.step else "before", given, episode)
        yield {"seed": str(run.config["seed"])} | row


def tables(folders: Sequence[Path]) -> Iterator[Table]:
    stored = [each for each in folders if (each / "run.sqlite").exists()]
    if stored:
        yield runs([row for each in stored for row in held_out_rows(each)])
    rows = [row for each in folders if each not in stored for row in read(each)]
    held_out = [each for each in rows if each["family"] in learning.HELD_OUT]
    training = [each for each in rows if each["family"] not in learning.HELD_OUT]
    if {START, *SEEDS.values()} <= {each["arm"] for each in held_out}:
        yield runs(as_runs(held_out))
    parts = {
        "training families": training,
        "clean half": [each for each in training if each["kind"] == "examples"],
        "messy half": [each for each in training if each["kind"] == "messy"],
        "held-out families": held_out,
    }
    for title, some in parts.items():
        if any(each["arm"] == TRAINED for each in some):
            yield baselines(title, some)


if __name__ == "__main__":
    if not sys.argv[1:]:
        raise SystemExit(__doc__)
    for head, *body in tables([Path(each) for each in sys.argv[1:]]):
        head_line, *lines = (f"| {' | '.join(cells)} |" for cells in (head, *body))
        text = "\n".join([head_line, "|---" * len(head) + "|", *lines])
        print(re.sub(r"-(?=\d\.\d)", "\N{MINUS SIGN}", text), end="\n\n")
