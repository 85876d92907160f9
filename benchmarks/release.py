"""The `triage` reference job, in this version and in release 7d4c820. Run it on a quiet machine.

python benchmarks/release.py PYTHON [--jobs N]

PYTHON is the interpreter of an environment that has the release. Each version trains its own
reference job on its own task, several times in one process, with a new training seed each time.
All but the first are warm. A job's time includes its hidden test. Its core-seconds leave out
its sandbox.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import aitai

SETTINGS = {"tasks.seconds": 3600}


async def timed(train: Callable[[int], Awaitable[aitai.JobResult]], jobs: int) -> None:
    for seed in range(jobs):
        start, used = time.monotonic(), time.process_time()
        result = await train(seed)
        assert result.status == "ok", result.error
        times = {"seconds": time.monotonic() - start, "cpu": time.process_time() - used}
        print(json.dumps(times | {"pre": result.pre, "post": result.post}), flush=True)


async def now(folder: Path, jobs: int) -> None:
    setup = aitai.load_setup(None, SETTINGS)
    task = setup.task("triage", 0)
    local = aitai.Orchestrator(setup, [task], jobs, with_agent=False)
    job = await local.validate(task, task.reference_job)

    async def train(seed: int) -> aitai.JobResult:
        return (await local.train(task, job, folder / str(seed), seed))[0].job

    async with local.open(folder):
        await timed(train, jobs)


async def then(folder: Path, jobs: int) -> None:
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

        await timed(train, jobs)


def measure(label: str, python: str, jobs: int) -> dict[str, float]:
    command = [python, __file__, "here", "--jobs", str(jobs)]
    environment = os.environ | {"AITAI_HIDDEN_SEED": "benchmark"}
    printed = subprocess.check_output(command, env=environment, text=True)
    rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    warm = {key: statistics.fmean(row[key] for row in rows[1:]) for key in ("seconds", "cpu")}
    scores = ", ".join(f"{row['post']:.2f}" for row in rows)
    print(
        f"{label}: first {rows[0]['seconds']:.1f} s; warm {warm['seconds']:.1f} s, "
        f"{warm['cpu']:.1f} core-seconds; hidden score from {rows[0]['pre']:.2f} to {scores}"
    )
    return warm


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--jobs", type=int, choices=range(2, 11), default=3, metavar="N")
    options = parser.parse_args()
    if options.python == "here":
        with tempfile.TemporaryDirectory() as scratch:
            version = now if hasattr(aitai, "Orchestrator") else then
            asyncio.run(version(Path(scratch), options.jobs))
    else:
        old = measure("release", options.python, options.jobs)
        new = measure("now", sys.executable, options.jobs)
        shares = [new[key] / old[key] for key in ("seconds", "cpu")]
        print(
            "A warm job takes {:.2f} of the time, and {:.2f} of the core-seconds.".format(*shares)
        )
