"""Does one job win everywhere? Compares the best template with each task's own reference job.

python benchmarks/templates.py [--out FOLDER]

A template is filled in without reading the task. It is as adaptable as it can be without that: it
stays within the limits, turns to RL where [sft] is forbidden or the test has several turns, and
takes its rows from any data file, or else from the examples in the brief.
"""

import argparse
import csv
import io
import itertools
import json
import statistics
from collections.abc import Mapping
from pathlib import Path

import attrs
import jobs

import aitai
from aitai_families import reference

KINDS = ["repair", "examples", "write", "messy"]
# The kind `repair` was changed after a result on the first set, and before any on the second.
TESTS = {
    "first": [(family, 1, KINDS[i % 4]) for i, family in enumerate(jobs.FAMILIES)],
    "fresh": [(family, 2, KINDS[(i - 1) % 4]) for i, family in enumerate(jobs.FAMILIES)],
}
# Each of these allows [sft]. On a task that does not, the two templates are one job.
TUNING = [
    ("tool-choice", 101, "repair"),
    ("arithmetic", 100, "examples"),
    ("triage", 108, "write"),
    ("multi-hop", 101, "messy"),
]

Files = Mapping[str, str]


def rl(task: aitai.Task) -> Files:
    return reference.reference_job(
        task,
        steps=min(25, task.limits.max_steps),
        lr=5e-4,
        layers=reference.TOP_HALF,
        prompts=min(8, task.limits.batch_size // 16),
        world=reference.EXCHANGE * (task.limits.turns > 1),
    )


def supervised(task: aitai.Task) -> Files:
    steps = min(24, task.limits.max_steps)
    job = reference.supervised_job(task, steps=steps, lr=1e-3, layers=reference.TOP_HALF)
    return job if job and task.limits.turns == 1 else rl(task)


TEMPLATES = {"RL": rl, "supervised": supervised}


def rows(task: aitai.Task) -> list[dict[str, object]]:
    """The first column is taken for the prompt, and the second for the answer."""
    name, text = next(iter(task.files.items()), ("brief", task.brief))
    if name.endswith("sv"):
        found = list(csv.DictReader(io.StringIO(text), delimiter="," if "csv" in name else "\t"))
    elif name.endswith(".json"):
        found = json.loads(text)["rows"]
    else:
        found = [json.loads(line) for line in text.splitlines() if line.startswith("{")]
    return [
        dict(zip(["prompt", "answer"], row.values(), strict=False))
        | ({"state": row["state"]} if "state" in row else {})
        for row in found
    ]


def filled(template: str, task: aitai.Task) -> Files:
    data = "".join(f"{json.dumps(row)}\n" for row in rows(task))
    return {**TEMPLATES[template](attrs.evolve(task, kind="examples")), "train.jsonl": data}


async def main(out: Path) -> None:
    async with jobs.trainer(out) as trainer:

        async def gain(given: aitai.TaskInstance, template: str | None) -> float:
            files = filled(template, given.task) if template else given.reference_job
            row = await trainer.train(given, files)
            return row["post"] - row["pre"]

        tuned = {
            name: statistics.fmean([await gain(jobs.task(*each), name) for each in TUNING])
            for name in TEMPLATES
        }
        best, gains = max(tuned, key=tuned.__getitem__), {}
        for each in itertools.chain(*TESTS.values()):
            gains[each] = await gain(jobs.task(*each), best), await gain(jobs.task(*each), None)
    print(
        jobs.table(["template", "mean gain on the tuning tasks"], list(tuned.items())), end="\n\n"
    )
    lines = [[f"`{f}`", seed, f"`{kind}`", *pair] for (f, seed, kind), pair in gains.items()]
    print(
        jobs.table(["family", "task", "kind", "best template", "own reference"], lines), end="\n\n"
    )
    means = []
    for name, tasks in (TESTS | {"all": list(gains)}).items():
        pairs = [gains[each] for each in tasks]
        template, own = map(statistics.fmean, zip(*pairs, strict=True))
        lead = aitai.bootstrap([b - a for a, b in pairs])
        means.append(
            [f"{name} {len(tasks)}", template, own, f"{template / own:.0%}", f"{lead:.2f}"]
        )
    header = ["tasks", "best template", "own reference", "template's share", "difference"]
    print(jobs.table(header, means))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/jobs"), help="keeps trained jobs")
    aitai.block_on(main(parser.parse_args().out))
