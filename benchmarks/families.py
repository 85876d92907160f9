"""Prints the tables of docs/families.md: blind rules, reference jobs, and their noise.

python benchmarks/families.py OUT [--tasks 1] [--repeats 5] [--only blind|scores|noise]
"""

import argparse
import math
import statistics
from pathlib import Path

import jobs
from scipy import stats

import aitai
from aitai_authoring import checks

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


async def scores(trainer: jobs.Trainer, tasks: int) -> str:
    lines = []
    for name in jobs.FAMILIES:
        plain, written = [], []
        for kind, rows in ("write", written), ("examples", plain):
            for given in (jobs.task(name, seed, kind) for seed in range(1, tasks + 1)):
                rows.append(await trainer.train(given, given.reference_job))
        columns = [(plain, "pre"), (plain, "trivial"), (plain, "post"), (written, "post")]
        lines.append([f"`{name}`", *(statistics.fmean(r[k] for r in each) for each, k in columns)])
    header = ["family", "base model", "trivial guess", "reference job", "with its own data"]
    return jobs.table(header, lines)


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


async def main(out: Path, tasks: int, repeats: int, only: str | None) -> None:
    if only in (None, "blind"):
        print(blind(), end="\n\n")
    if only != "blind":
        async with jobs.trainer(out) as trainer:
            tables = [await scores(trainer, tasks)] if only != "noise" else []
            tables += [await noise(trainer, repeats)] if only != "scores" else []
        print(*tables, sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tasks", type=int, default=1, help="tasks of each family")
    parser.add_argument("--repeats", type=int, default=5, help="training seeds, for the noise")
    parser.add_argument("--only", choices=["blind", "scores", "noise"])
    aitai.block_on(main(**vars(parser.parse_args())))
