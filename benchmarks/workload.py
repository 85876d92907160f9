"""The work that benchmarks/speed.py gives to both trainers, and how the benchmarks measure."""

import asyncio
import contextlib
import json
import multiprocessing
import platform
import re
import resource
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import attrs
import psutil

from aitai import Job, JobSpec, TaskInstance, load_setup

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = JobSpec(
    model=MODEL,
    max_steps=12,
    seq_len=256,
    lr=1e-3,
    rank=8,
    target_modules=(r"layers\.2[2-9]\.",),
    batch_size=8 * 16,
    group_size=16,
    max_completion_tokens=4,
)
LONG = attrs.evolve(
    SHORT,
    max_steps=2,
    target_modules=None,
    batch_size=8 * 8,
    group_size=8,
    max_completion_tokens=32,
)
SMALL = attrs.evolve(
    SHORT, max_steps=20, target_modules=(r"layers\.2[6-9]\.",), batch_size=32, group_size=4
)
SHAPES = {"small": SMALL, "short": SHORT, "long": LONG}


SETTINGS = {"tasks.seconds": 3600, "tasks.models": [MODEL], "tasks.kinds": ["examples"]}
SETUP = load_setup(None, SETTINGS)


def task(seed: int = 0) -> TaskInstance:
    return SETUP.task("arithmetic", seed, secret="benchmark")


def rows(given: TaskInstance) -> list[dict[str, str]]:
    return [json.loads(line) for line in given.task.files["train.jsonl"].splitlines()]


def job(given: TaskInstance, spec: JobSpec) -> Job:
    """The family's reference taskset for RL, under the benchmark's own settings."""
    rl_only = attrs.evolve(given.task, limits=attrs.evolve(given.task.limits, job_tables=()))
    files = {**given.family.reference_job(rl_only), **given.task.files}
    return Job({name: text.encode() for name, text in files.items()}, spec)


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else platform.machine()


def in_fresh_process(work: Callable[..., dict[str, Any]], *arguments: object) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, work, time.monotonic(), *arguments).result()


def _measured(work: Callable[..., Any], began: float, *arguments: object) -> dict[str, Any]:
    memory, result = Memory(), work(*arguments)
    result = asyncio.run(result) if asyncio.iscoroutine(result) else result
    cold = result.pop("first_done", time.monotonic()) - began
    return {"cold": cold, "peak": memory.peak_gb} | result


class Memory(threading.Thread):
    """The peak of this process, plus that of its sandboxes together.

    Those are sampled, since the kernel's figure for a child starts from its parent's size.
    """

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._sandboxes = 0
        self.start()

    def run(self) -> None:
        own = psutil.Process()
        while True:
            with contextlib.suppress(psutil.Error):
                sizes = [
                    each.memory_info().rss
                    for each in own.children(recursive=True)
                    if each.cmdline() != own.cmdline()
                ]
                self._sandboxes = max(self._sandboxes, sum(sizes))
            time.sleep(1)

    @property
    def peak_gb(self) -> float:
        return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + self._sandboxes) / 1e9
