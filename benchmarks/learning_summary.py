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

from aitai import bootstrap, read_run

DATA = Path(__file__).parents[1] / "docs" / "learning"
TRAINED = "builtin:trained"
ARMS = ("builtin:start", TRAINED, "rival:fixed", "rival:tpe-4", "reference")
MEASURES = ("reward", "gain")

Table = Iterator[list[str]]
Played = dict[str, Row]
"""By task."""


def by_arm(rows: Sequence[Row]) -> dict[str, Played]:
    arms: dict[str, Played] = collections.defaultdict(dict)
    for row in rows:
        arms[row["arm"]][row["task"]] = row
    return arms


def mean(played: Played, measure: str) -> str:
    return f"{statistics.fmean(float(each[measure]) for each in played.values()):z.2f}"


def lead(new: Played, old: Played, measure: str) -> str:
    """Task by task."""
    differences = [float(new[task][measure]) - float(old[task][measure]) for task in old]
    return f"{bootstrap(differences):+z.2f}"


def runs(rows: Sequence[Row]) -> Table:
    yield ["seed", "reward before", "after", "change", "gain before", "after", "change"]
    seeds = {
        seed: [r for r in rows if r["seed"] == seed] for seed in sorted({r["seed"] for r in rows})
    }
    families = {f"all, `{f}`": [r for r in rows if r["family"] == f] for f in learning.HELD_OUT}
    for label, some in (seeds | families | {"all": rows}).items():
        before, after = (by_arm(some)[arm] for arm in ("before", "after"))
        cells = [(mean(before, m), mean(after, m), lead(after, before, m)) for m in MEASURES]
        yield [label, *cells[0], *cells[1]]


def rivals(title: str, rows: Sequence[Row]) -> Table:
    yield [title, "tasks", "valid", "reward", "gain", "trained agent's lead in gain"]
    arms = by_arm(rows)
    # An experiment that was cut short counts only the tasks that every arm has played.
    shared = set.intersection(*map(set, arms.values()))
    arms = {arm: {task: played[task] for task in sorted(shared)} for arm, played in arms.items()}
    for arm in (each for each in (*ARMS, f"misled:{TRAINED}") if each in arms):
        played = arms[arm]
        valid = statistics.fmean(each["status"] != "invalid" for each in played.values())
        gain = bootstrap([float(each["gain"]) for each in played.values()])
        ahead = "" if arm == TRAINED else lead(arms[TRAINED], played, "gain")
        yield [
            f"`{arm}`",
            str(gain.n),
            f"{valid:.0%}",
            mean(played, "reward"),
            f"{gain:z.2f}",
            ahead,
        ]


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
    yield runs(first)
    clean = [each for each in rows if each["kind"] == "examples"]
    yield rivals("training families", [r for r in clean if r["family"] not in learning.HELD_OUT])
    yield rivals("held-out families", [r for r in clean if r["family"] in learning.HELD_OUT])
    yield rivals("messy data", [each for each in rows if each["kind"] == "messy"])


if __name__ == "__main__":
    if sys.argv[1:]:
        write_data(*map(Path, sys.argv[1:]))
    for head, *body in tables():
        head_line, *lines = (f"| {' | '.join(cells)} |" for cells in (head, *body))
        text = "\n".join([head_line, "|---" * len(head) + "|", *lines])
        print(re.sub(r"-(?=\d\.\d)", "\N{MINUS SIGN}", text), end="\n\n")
