"""Prints the tables behind "Does the agent learn?" in docs/results.md.

    python benchmarks/learning_summary.py FOLDER...

A FOLDER is a run, or the OUT of benchmarks/learning.py. Give runs of one config together.
"""

import collections
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import learning
from results import Row, read

from aitai import Episode, bootstrap, read_run
from aitai.run.results.intervals import difference

TRAINED = "builtin:trained"
RANGES = {"reward": (0, 1), "gain": (-1, 1)}

Table = Iterator[list[str]]


def means(rows: Sequence[Row], arm: str, measure: str, by: str) -> dict[object, float]:
    """The arm's mean on each task, or with each seed."""
    values = collections.defaultdict(list)
    for row in (each for each in rows if each["arm"] == arm):
        values[row[by]].append(float(row[measure]))
    return {key: statistics.fmean(each) for key, each in values.items()}


def mean(rows: Sequence[Row], arm: str, measure: str) -> float:
    return statistics.fmean(each[measure] for each in rows if each["arm"] == arm)


def lead(rows: Sequence[Row], new: str, old: str, measure: str, by: str = "task") -> str:
    ahead, behind = (means(rows, arm, measure, by) for arm in (new, old))
    return f"{difference([(ahead[each], behind[each]) for each in behind], RANGES[measure]):+z.2f}"


def runs(rows: Sequence[Row]) -> Table:
    """An interval is over the seeds where there are several, and otherwise over the tasks."""
    yield ["held-out tasks", "reward before", "after", "change", "gain before", "after", "change"]
    parts = {
        f"{key} {value}": [each for each in rows if each[key] == value]
        for key in ("seed", "family")
        for value in dict.fromkeys(each[key] for each in rows)
    }
    for label, some in (parts | {"all": rows}).items():
        by, cells = "seed" if len({each["seed"] for each in some}) > 1 else "task", [label]
        for measure in RANGES:
            cells += [f"{mean(some, arm, measure):z.2f}" for arm in ("before", "after")]
            cells.append(lead(some, "after", "before", measure, by))
        yield cells


def last_evaluated(episodes: Sequence[Episode]) -> int:
    """A run that was stopped is summed up to this step."""
    return max(each.step for each in episodes if each.held_out)


def findings(folder: Path) -> Table:
    """What changed in the training episodes, from the first sixth of a run to the last."""
    run = read_run(folder)
    steps = last_evaluated(run.episodes)
    yield [f"seed {run.config['seed']}", "reward", "valid", "finished", "score", "larger model"]
    for first in (1, steps - steps // 6 + 1):
        last = first + steps // 6 - 1
        some = [e for e in run.episodes if not e.held_out and e.reward and first <= e.step <= last]
        valid = [each.job for each in some if each.job.status != "invalid"]
        done = [each for each in valid if each.status == "ok"]
        yield [
            f"steps {first} to {last}",
            f"{statistics.fmean(each.reward.total for each in some):.2f}",
            f"{len(valid) / len(some):.0%}",
            f"{len(done) / len(some):.0%}",
            f"{statistics.fmean(each.post for each in done):.2f}",
            f"{statistics.fmean('360M' in each.model for each in valid):.0%}",
        ]


def baselines(rows: Sequence[Row]) -> Table:
    """The trained agent's lead is on the tasks that the arm has played."""
    yield ["agent", "tasks", "valid", "obeys", "gain", "trained agent's lead"]
    for arm in dict.fromkeys(each["arm"] for each in rows):
        own = [each for each in rows if each["arm"] == arm]
        valid = statistics.fmean(each["status"] != "invalid" for each in own)
        obeys = f"{mean(own, arm, 'obeys'):.0%}" if all("obeys" in each for each in own) else ""
        gain = bootstrap([each["gain"] for each in own], RANGES["gain"])
        played = {each["task"] for each in rows if each["arm"] == TRAINED}
        is_paired = arm != TRAINED and played >= {each["task"] for each in own}
        ahead = lead(rows, TRAINED, arm, "gain") if is_paired else ""
        yield [f"`{arm}`", str(gain.n), f"{valid:.0%}", obeys, f"{gain:z.2f}", ahead]


def held_out_rows(folder: Path) -> Iterator[Row]:
    run = read_run(folder)
    arms = {0: "before", last_evaluated(run.episodes): "after"}
    for episode in (each for each in run.episodes if each.held_out and each.step in arms):
        given = learning.SETUP.task(episode.family, episode.task_seed)
        yield {"seed": run.config["seed"]} | learning.row(arms[episode.step], given, episode)


def tables(folders: Sequence[Path]) -> Iterator[Table]:
    if stored := [each for each in folders if (each / "run.sqlite").exists()]:
        yield runs([row for each in stored for row in held_out_rows(each)])
        yield from map(findings, stored)
    if rows := [row for each in folders if each not in stored for row in read(each)]:
        yield baselines(rows)


if __name__ == "__main__":
    if not sys.argv[1:]:
        raise SystemExit(__doc__)
    for head, *body in tables([Path(each) for each in sys.argv[1:]]):
        head_line, *lines = (f"| {' | '.join(cells)} |" for cells in (head, *body))
        text = "\n".join([head_line, "|---" * len(head) + "|", *lines])
        print(re.sub(r"-(?=\d\.\d)", "\N{MINUS SIGN}", text), end="\n\n")
