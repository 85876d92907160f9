"""The `triage` reference job, in this version and in release 7d4c820. Run it on a quiet machine.

python benchmarks/release.py PYTHON [--jobs N]

PYTHON is the interpreter of an environment that has the release. Both versions train the release's
reference job on the release's task, so their scores compare. This version also trains its own,
whose task is harder. Each stays in one process, and they take turns, so that a change in the
machine's speed meets them all. Each job has a new training seed, and all but the first are warm.
A job's time includes its sandbox and its hidden test. Its core-seconds leave out its sandbox.
"""

import argparse
import asyncio
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import aitai

MOST_JOBS = 20
SETTINGS = {"tasks.seconds": 3600, "tasks.train": ["triage"], "tasks.held_out": []}


async def timed(train: Callable[[int], Awaitable[aitai.JobResult]]) -> None:
    """Train a job for each seed on standard input."""
    for seed in map(int, sys.stdin):
        start, used = time.monotonic(), time.process_time()
        result = await train(seed)
        assert result.status == "ok", result.error
        times = {"seconds": time.monotonic() - start, "cpu": time.process_time() - used}
        print(json.dumps(times | {"pre": result.pre, "post": result.post}), flush=True)


async def now(folder: Path) -> None:
    setup = aitai.load_setup(None, SETTINGS)
    task = setup.task("triage", 0)
    local = aitai.Orchestrator(setup, [task], MOST_JOBS, with_agent=False)
    job = await local.validate(task, task.reference_job)

    async def train(seed: int) -> aitai.JobResult:
        return (await local.train(task, job, folder / str(seed), seed))[0].job

    async with local.open(folder):
        await timed(train)


async def then(folder: Path) -> None:
    """The release has no public way to train twice on a model that stays loaded."""
    from aitai.job.trial import Trial

    from aitai.config import Config, TasksConfig
    from aitai.registry import installed

    trial = Trial(Config(tasks=TasksConfig(seconds=3600)), installed(), "triage", 0)
    files = trial.assignment.family.reference_job(trial.assignment.task)
    job = await trial.check({name: text.encode() for name, text in files.items()})
    async with trial._runner(job) as runner:

        async def train(seed: int) -> aitai.JobResult:
            return (await runner.run(job, "0", seed, folder / str(seed))).result

        await timed(train)


def measure(python: str, jobs: int, scratch: Path) -> dict[str, list[dict[str, float]]]:
    where = "import aitai_families; print(*aitai_families.__path__)"
    families = subprocess.check_output([python, "-c", where], text=True).strip()
    shutil.copytree(families, scratch / "aitai_families")
    versions = {
        "release": (python, {}),
        "now": (sys.executable, {"PYTHONPATH": str(scratch)}),
        "now, on its own task": (sys.executable, {}),
    }
    rows: dict[str, list[dict[str, float]]] = {label: [] for label in versions}
    with contextlib.ExitStack() as stack:
        workers: dict[str, Any] = {}
        for seed in range(jobs):
            for label, (interpreter, extra) in versions.items():
                if label not in workers:
                    worker = subprocess.Popen(
                        [interpreter, __file__, "here"],
                        env=os.environ | {"AITAI_HIDDEN_SEED": "benchmark"} | extra,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        text=True,
                    )
                    workers[label] = stack.enter_context(worker)
                print(seed, file=workers[label].stdin, flush=True)
                printed = (line for line in workers[label].stdout if line.startswith("{"))
                rows[label].append(json.loads(next(printed)))
    return rows


def report(versions: dict[str, list[dict[str, float]]]) -> None:
    def warm(label: str, key: str) -> float:
        return statistics.fmean(row[key] for row in versions[label][1:])

    for label, rows in versions.items():
        times = ", ".join(f"{row['seconds']:.1f}" for row in rows)
        scores = ", ".join(f"{row['post']:.2f}" for row in rows)
        print(f"{label}: {times} s; hidden score from {rows[0]['pre']:.2f} to {scores}")
        for key, unit in ("seconds", "s"), ("cpu", "core-seconds"):
            share = warm(label, key) / warm("release", key)
            print(f"  warm: {warm(label, key):.1f} {unit}, {share:.2f} of the release's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--jobs", type=int, choices=range(2, MOST_JOBS + 1), default=6, metavar="N")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.python == "here":
            asyncio.run((now if hasattr(aitai, "Orchestrator") else then)(Path(scratch)))
        else:
            report(measure(options.python, options.jobs, Path(scratch)))
