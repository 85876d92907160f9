"""Holds jobs against a backend's measured speed, before a machine is spent on them."""

import statistics
from collections.abc import Mapping, Sequence

from aitai.errors import Problem
from aitai.types.backend import Job, JobSpec
from aitai.types.policy import Chat
from aitai.types.speed import Speed
from aitai.types.tasks import Limits, Task

CHARACTERS_A_TOKEN, MOST_CHARACTERS_A_TOKEN = 4, 6
MARGIN = 2
"""A refusal costs the agent reward, and a short test gives only a rough speed."""


def advice(speeds: Mapping[str, Speed], limits: Limits) -> str:
    """For the agent's brief. It is empty if even the largest job would finish in time."""
    known = {model: speeds[model] for model in limits.models if model in speeds}
    if all(_longest(each, limits) <= limits.seconds for each in known.values()):
        return ""
    lines = [
        f"- {model}: about {_rough(each.sampled)} tokens a second for each reply, with a batch's "
        f"replies sampled together, and {_rough(each.trained)} tokens a second in training, "
        "prompts included."
        for model, each in known.items()
    ]
    return "\n".join(
        ["The largest job allowed would run out of time. The machine's speed:", *lines]
    )


def forecast(job: Job, limits: Limits) -> str:
    """What validation can say of a job's time. It is empty if that is nothing."""
    if job.seconds:
        seconds, limit = f"{_rough(job.seconds)} seconds", limits.seconds
    elif job.nominal_seconds:
        seconds = f"{_rough(job.nominal_seconds)} nominal seconds (those of a laptop's CPU)"
        limit = limits.nominal_seconds or limits.seconds
    else:
        return ""
    each = " for each turn" if limits.turns > 1 else ""
    return f"Training takes up to about {seconds}{each}, and the limit is {limit:g}."


def problems(
    speeds: Mapping[str, Speed], job: Job, task: Task, prompts: Sequence[Chat]
) -> list[Problem]:
    """How long the replies will be is not known, so only the prompts are counted."""
    spec = job.spec
    if not (speed := speeds.get(spec.model)):
        return []
    seconds = _prompt_characters(spec, prompts) / MOST_CHARACTERS_A_TOKEN / speed.trained
    if seconds <= MARGIN * task.limits.seconds:
        return []
    message = (
        f"Training on the prompts alone would take about {_rough(seconds)} seconds, and the limit "
        f"is {task.limits.seconds:g}. Use fewer steps, a smaller batch or shorter prompts."
    )
    return [Problem("job.toml", None, message)]


def estimate(speeds: Mapping[str, Speed], spec: JobSpec, prompts: Sequence[Chat]) -> float | None:
    """The seconds of training, for one turn with replies of full length."""
    if not (speed := speeds.get(spec.model)):
        return None
    sampled = spec.max_steps * spec.max_completion_tokens
    trained = _prompt_characters(spec, prompts) / CHARACTERS_A_TOKEN + sampled * spec.batch_size
    return sampled / speed.sampled + trained / speed.trained


def _prompt_characters(spec: JobSpec, prompts: Sequence[Chat]) -> float:
    """Of all rollouts and examples together."""
    examples = spec.sft.max_steps * spec.sft.batch_size if spec.sft else 0
    each = statistics.fmean(sum(len(each.content) for each in chat) for chat in prompts)
    return (spec.max_steps * spec.batch_size + examples) * each


def _longest(speed: Speed, limits: Limits) -> float:
    sampling = limits.max_completion_tokens / speed.sampled
    training = limits.batch_size * limits.seq_len / speed.trained
    return limits.max_steps * limits.turns * (sampling + training)


def _rough(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.10g}"
