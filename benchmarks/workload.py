"""The work that benchmarks/speed.py gives to both trainers."""

import json
import resource

import attrs

from aitai import Job, JobSpec
from aitai.assignment import Assignment
from aitai.config import TasksConfig
from aitai.job.files import encoded
from aitai.registry import installed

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
SHAPES = {"short": SHORT, "long": LONG}


def assignment(seed: int = 0) -> Assignment:
    config = TasksConfig(seconds=3600)
    return Assignment(installed().family("arithmetic"), "arithmetic", seed, config, "benchmark")


def rows(given: Assignment) -> list[dict[str, str]]:
    return [json.loads(line) for line in given.task.files["train.jsonl"].splitlines()]


def job(given: Assignment, spec: JobSpec) -> Job:
    """The family's reference taskset, under the benchmark's own settings."""
    return Job(encoded({**given.family.reference_job(given.task), **given.task.files}), spec)


def peak_gb() -> float:
    """Of this process, and of its largest child: the sandbox."""
    kinds = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    return sum(resource.getrusage(kind).ru_maxrss for kind in kinds) * 1024 / 1e9
