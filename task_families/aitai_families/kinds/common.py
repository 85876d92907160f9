"""What every kind starts from, a task's examples, and what it ends with, limits of its own."""

import json
import random
from collections.abc import Mapping
from typing import Any

import attrs

from aitai import Family, JobSpec, Task
from aitai.job.spec import read_spec

DATA = "train.jsonl"
VARIED_LIMITS = ("max_steps", "batch_size", "lora_rank")

Row = dict[str, Any]
Posed = tuple[Task, Mapping[str, str]]


def chance(kind: str, seed: int, task: Task) -> random.Random:
    """With the brief in its seed, two families do not meet the same faults on the same seeds."""
    return random.Random(f"{kind} {seed} {task.brief}")


def read_rows(task: Task) -> list[Row]:
    """The task's examples, or none if they are not JSON Lines with a prompt and an answer."""
    try:
        rows = [json.loads(line) for line in task.files.get(DATA, "").split("\n") if line.strip()]
        usable = all(isinstance(row[key], str) for row in rows for key in ("prompt", "answer"))
    except (ValueError, LookupError, TypeError):
        return []
    return rows if usable else []


def json_lines(rows: list[Row]) -> str:
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def other_files(task: Task) -> dict[str, str]:
    return {name: text for name, text in task.files.items() if name != DATA}


def reference_job(family: Family, task: Task) -> Mapping[str, str]:
    """No files, for a family that has none."""
    return getattr(family, "reference_job", lambda _: None)(task) or {}


def with_own_limits(task: Task, reference: Mapping[str, str], rng: random.Random) -> Task:
    """Lowers some limits at random, and may forbid [sft], but leaves the reference valid."""
    if "job.toml" not in reference:
        return task
    limits, job = task.limits, reference["job.toml"].encode()
    options: dict[str, list[Any]] = {
        name: [max(1, getattr(limits, name) * eighths // 8) for eighths in range(1, 8)]
        for name in VARIED_LIMITS
    }
    options["job_tables"] = [tuple(each for each in limits.job_tables if each != "sft")]
    for name, values in options.items():
        changes: list[dict[str, Any]] = [{name: each} for each in values]
        tighter = [attrs.evolve(limits, **each) for each in changes]
        limits = rng.choice(
            [limits, *(t for t in tighter if isinstance(read_spec(job, t), JobSpec))]
        )
    return attrs.evolve(task, limits=limits)
