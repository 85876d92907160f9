"""Prints a table on the bundled families: blind rules, reference jobs' scores, or their noise.

python benchmarks/families.py blind|scores|noise [--kind write]
"""

import argparse
import math
import statistics
from pathlib import Path

import jobs
from scipy import stats

import aitai
from aitai.testing import family as checks

BLIND_TASKS = 10
REPEATED = {"multi-hop": ["order"], "lookup": []}


def blind() -> str:
    def margin(name: str, level: aitai.Level) -> str:
        family = aitai.create_plugin("task_family", name)
        found = [checks.best_blind_rule(checks.Case(family, i, level)) for i in range(BLIND_TASKS)]
        return f"{max(score - constant for _, score, constant, _ in found):+.2f}"

    rows = [
        [f"`{name}`", *(margin(name, each) for each in checks.LEVELS)] for name in jobs.FAMILIES
    ]
    return jobs.table(["family", *checks.LEVELS], rows)


async def scores(trainer: jobs.Trainer, tasks: int, kind: str) -> str:
    lines = []
    for name in jobs.FAMILIES:
        given = [jobs.task(name, seed, kind) for seed in range(1, tasks + 1)]
        rows = [await trainer.train(each, each.reference_job) for each in given]
        means = [statistics.fmean(row[key] for row in rows) for key in ("pre", "trivial", "post")]
        lines.append([f"`{name}`", *means])
    return jobs.table(["family", "base model", "trivial guess", "reference job"], lines)


async def noise(trainer: jobs.Trainer, repeats: int) -> str:
    """The noise floor is that of `aitai job noise`."""
    lines = []
    for name, changes in REPEATED.items():
        given = jobs.task(name, 1, "examples")
        rows = [await trainer.train(given, given.reference_job, i, changes) for i in range(repeats)]
        spread = statistics.stdev(row["post"] for row in rows)
        floor = float(stats.t.ppf(0.975, repeats - 1)) * math.sqrt(2) * spread
        posts, shuffled = (
            ", ".join(f"{r[k]:.2f}" for r in rows if k in r) for k in ("post", "order")
        )
        lines.append([f"`{name}`", rows[0]["pre"], posts, floor, shuffled])
    return jobs.table(["family", "base model", "trained", "noise floor", "facts shuffled"], lines)


async def main(table: str, out: Path, kind: str, tasks: int, repeats: int) -> str:
    async with jobs.trainer(out) as trainer:
        return await (
            scores(trainer, tasks, kind) if table == "scores" else noise(trainer, repeats)
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["blind", "scores", "noise"])
    parser.add_argument("--out", type=Path, default=Path("runs/jobs"), help="keeps trained jobs")
    parser.add_argument("--kind", default="examples", help="kind of task, for the scores")
    parser.add_argument("--tasks", type=int, default=1, help="tasks of each family")
    parser.add_argument("--repeats", type=int, default=3, help="training seeds, for the noise")
    options = parser.parse_args()
    print(blind() if options.table == "blind" else aitai.block_on(main(**vars(options))))
