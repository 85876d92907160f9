"""Validation: first `job.toml`, then a probe of the taskset in the sandbox."""

from collections.abc import Mapping

from aitai.errors import JobError, Problem
from aitai.job import spec
from aitai.job.channel import open_taskset
from aitai.job.files import check_sizes, encoded
from aitai.types.backend import Job
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import Task

PROBE_SECONDS = 30.0
PROBED_TASKS = 8
MAX_PROBLEMS = 12
TRIAL_REPLIES = ("", "yes", "42", "I am not sure.\nAnswer: {naïve", "a, b or c " * 20)
"""An untrained model says anything, and a reward must bear it."""


async def validate(
    files: Mapping[str, bytes], task: Task, sandbox: SandboxExecutor
) -> Job | list[Problem]:
    """The job, with the task's public files laid over it, or what is wrong with it."""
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
            return (problems + checked)[:MAX_PROBLEMS]
        if problems:
            return problems
        await _probe(files, task, sandbox)
    except JobError as error:
        return [error.problem]
    return Job(files, checked)


def evenly(size: int, count: int) -> list[int]:
    """Up to `count` places in a sequence of `size`, from its first to its last."""
    return sorted({(size - 1) * i // (count - 1) for i in range(count)}) if size else []


async def _probe(files: Mapping[str, bytes], task: Task, sandbox: SandboxExecutor) -> None:
    async with open_taskset(files, sandbox, seconds=PROBE_SECONDS, seed=0) as taskset:
        spread = evenly(len(taskset.prompts), PROBED_TASKS)

        async def sample(chats: Mapping[int, object]) -> dict[int, str]:
            return {place: TRIAL_REPLIES[place % len(TRIAL_REPLIES)] for place in chats}

        tasks = [index for index in spread for _ in TRIAL_REPLIES]
        await taskset.play(tasks, sample, turns=task.limits.turns, lead_in=task.lead_in)
