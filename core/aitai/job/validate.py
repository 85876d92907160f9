"""Validation: first `job.toml`, then a probe of the taskset in the sandbox."""

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from aitai.cores import usable_cores
from aitai.errors import JobError, Problem
from aitai.job import pace, spec
from aitai.job.channel import Taskset, open_taskset
from aitai.job.files import check_sizes, encoded
from aitai.seeds import digest
from aitai.types.backend import Completion, Job
from aitai.types.policy import Chat
from aitai.types.sandbox import SandboxExecutor
from aitai.types.speed import Speed
from aitai.types.tasks import Task

PROBE_SECONDS = 30.0
PROBED_TASKS = 8
KEPT_PROBES = 16
MAX_PROBLEMS = 12
TRIAL_REPLIES = ("", "yes", "42", "I am not sure.\nAnswer: {naïve", "a, b or c " * 20)
"""An untrained model says anything, and a reward must bear it."""
FLAT = (
    "Every reply that was tried earned the same reward, the values in each task's own data among "
    "them. Training learns only from replies that earn more than others."
)


@attrs.frozen
class _Probe:
    prompts: Sequence[Chat]
    completions: Mapping[int, str]
    warnings: tuple[str, ...]
    read_settings: bool


class Validator:
    """Jobs that differ only in job.toml share one probe, unless their code opens that file."""

    def __init__(self, more: Callable[..., list[Problem]]) -> None:
        """`more` gives the problems that plugins find."""
        self._more, self._sandboxes = more, asyncio.Semaphore(usable_cores())
        self._probes: Any = functools.lru_cache(KEPT_PROBES)(lambda _: (asyncio.Lock(), {}))
        self.speeds: Mapping[str, Speed] = {}
        """The backend's, once it has measured them."""

    async def validate(
        self, files: Mapping[str, bytes], task: Task, sandbox: SandboxExecutor
    ) -> Job | list[Problem]:
        """The job, with the task's public files laid over it, or what is wrong with it."""
        files = {**files, **encoded(task.files)}
        try:
            check_sizes({name: len(data) for name, data in files.items()})
        except JobError as error:
            return [error.problem]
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
        stages = bool(checked.sft), bool(checked.max_steps)
        rest = {name: data for name, data in files.items() if name != spec.FILE}
        lock, probes = self._probes(digest((sorted(rest.items()), task, stages)))
        async with lock, self._sandboxes:
            probe = probes.get(None) or probes.get(files[spec.FILE])
            probe = probe or await _probe(files, task, sandbox, *stages)
            is_shared = isinstance(probe, _Probe) and not probe.read_settings
            probes[None if is_shared else files[spec.FILE]] = probe
        if isinstance(probe, Problem):
            return [probe]
        job = Job(files, checked, probe.warnings)
        return await asyncio.to_thread(self._checked, job, task, probe)

    def _checked(self, job: Job, task: Task, probe: _Probe) -> Job | list[Problem]:
        # Imported late, since every command would otherwise pay for their libraries as it starts.
        from aitai.job import nominal
        from aitai.job.problems import problems

        prompts, completions = probe.prompts, probe.completions
        if found := [
            *problems(job, task, prompts, completions),
            *self._more(job=job, task=task, prompts=prompts, completions=completions),
            *pace.problems(self.speeds, job, task, prompts),
        ]:
            return _first(found)
        return attrs.evolve(
            job,
            seconds=pace.estimate(self.speeds, job.spec, prompts),
            nominal_seconds=nominal.estimate(job.spec, task, prompts, completions),
        )


async def _probe(
    files: Mapping[str, bytes], task: Task, sandbox: SandboxExecutor, sft: bool, rl: bool
) -> _Probe | Problem:
    try:
        async with open_taskset(files, sandbox, seconds=PROBE_SECONDS, seed=0) as taskset:
            completions = await taskset.completions(task.lead_in) if sft else {}
            warnings = await _try_rewards(taskset, task) if rl else ()
            return _Probe(taskset.prompts, completions, warnings, await taskset.opened(spec.FILE))
    except JobError as error:
        return error.problem


def _first(problems: list[Problem]) -> list[Problem]:
    rest = len(problems) - MAX_PROBLEMS
    note = Problem(None, None, f"There are {rest} more problems. Fix these first.")
    return problems[:MAX_PROBLEMS] + [note] * (rest > 0)


def evenly(size: int, count: int) -> list[int]:
    """Up to `count` places in a sequence of `size`, from its first to its last."""
    return sorted({(size - 1) * i // (count - 1) for i in range(count)}) if size else []


async def _try_rewards(taskset: Taskset, task: Task) -> tuple[str, ...]:
    """Score odd replies on some tasks, and each task's own data, which may hold its answer."""
    spread = evenly(len(taskset.prompts), PROBED_TASKS)
    tries = [(i, text) for i in spread for text in (*TRIAL_REPLIES, *await taskset.values(i))]

    async def sample(chats: Mapping[int, object]) -> dict[int, Completion]:
        return {place: _as_sampled(tries[place][1], task) for place in chats}

    tasks = [index for index, _ in tries]
    rollouts = await taskset.play(tasks, sample, turns=task.limits.turns, lead_in=task.lead_in)
    earned = set(zip(tasks, (each.reward for each in rollouts), strict=True))
    return (FLAT,) if len(earned) == len(spread) else ()


def _as_sampled(text: str, task: Task) -> Completion:
    """No model is loaded, so a word stands for a token."""
    tokens = len(text.split()) + 1
    return Completion(text, prompt_tokens=1, tokens=tokens, truncated=tokens > task.reply_tokens)
