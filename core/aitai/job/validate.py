"""Validation: first `job.toml`, then a probe of the taskset in the sandbox."""

import asyncio
from collections.abc import Callable, Mapping

from aitai.errors import JobError, Problem
from aitai.job import spec
from aitai.job.channel import Taskset, open_taskset
from aitai.job.files import check_sizes, encoded
from aitai.types.backend import Job
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Task

PROBE_SECONDS = 30.0
PROBED_TASKS = 8
MAX_PROBLEMS = 12
TRIAL_REPLIES = ("", "yes", "42", "I am not sure.\nAnswer: {naïve", "a, b or c " * 20)
"""An untrained model says anything, and a reward must bear it."""
FLAT = (
    "Every reply that was tried earned the same reward, the values in each task's own data among "
    "them. Training learns only from replies that earn more than others."
)


async def validate(
    files: Mapping[str, bytes],
    task: Task,
    sandbox: SandboxExecutor,
    more: Callable[..., list[Problem]],
) -> Job | list[Problem]:
    """The job, with the task's public files laid over it, or what is wrong with it.

    `more` gives the problems that plugins find.
    """
    files = {**files, **encoded(task.files)}
    try:
        check_sizes({name: len(data) for name, data in files.items()})
        problems = [
            Problem(name, None, "This file is missing. A job needs job.toml and taskset.py.")
            for name in (spec.FILE, "taskset.py")
            if name not in files
        ]
        checked = spec.read_spec(files[spec.FILE], task.limits) if spec.FILE in files else []
        if isinstance(checked, list):
            return _first(problems + checked)
        if problems:
            return problems
        async with open_taskset(files, sandbox, seconds=PROBE_SECONDS, seed=0) as taskset:
            completions = await taskset.completions(task.lead_in) if checked.sft else {}
            job = Job(files, checked, await _probe(taskset, task) if checked.max_steps else ())
    except JobError as error:
        return [error.problem]
    data = {"prompts": taskset.prompts, "completions": completions}
    return _first(await asyncio.to_thread(more, job=job, task=task, **data)) or job


def _first(problems: list[Problem]) -> list[Problem]:
    rest = len(problems) - MAX_PROBLEMS
    note = Problem(None, None, f"There are {rest} more problems. Mend these first.")
    return problems[:MAX_PROBLEMS] + [note] * (rest > 0)


def evenly(size: int, count: int) -> list[int]:
    """Up to `count` places in a sequence of `size`, from its first to its last."""
    return sorted({(size - 1) * i // (count - 1) for i in range(count)}) if size else []


async def _probe(taskset: Taskset, task: Task) -> tuple[str, ...]:
    """Score odd replies on some tasks, and each task's own data, which may hold its answer."""
    spread = evenly(len(taskset.prompts), PROBED_TASKS)
    tries = [(i, text) for i in spread for text in (*TRIAL_REPLIES, *await taskset.values(i))]

    async def sample(chats: Mapping[int, object]) -> dict[int, str]:
        return {place: tries[place][1] for place in chats}

    tasks = [index for index, _ in tries]
    rollouts = await taskset.play(tasks, sample, turns=task.limits.turns, lead_in=task.lead_in)
    earned = set(zip(tasks, (each.reward for each in rollouts), strict=True))
    return (FLAT,) if len(earned) == len(spread) else ()
