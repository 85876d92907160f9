"""Nominal seconds: a job's arithmetic, in the time that a laptop would need for it."""

import os
import statistics
from collections.abc import Mapping, Sequence

import jinja2

from aitai.job import model_files
from aitai.job.problems import matching
from aitai.types.backend import JobSpec
from aitai.types.policy import Chat
from aitai.types.tasks import Task

LAPTOP_FLOPS = 60e9
"""About what two cores sustain over a whole job."""
MEASURED_PROMPTS = 16
FORWARD, BOTH_WAYS = 2, 4
"""Flops for a weight and a token. A frozen weight needs no gradient of its own."""


def estimate(
    spec: JobSpec, task: Task, prompts: Sequence[Chat], completions: Mapping[int, str]
) -> float | None:
    """For one turn, if all replies differ and are of full length, and every group is trained on.

    A start that all prompts share is computed once a step, and the frozen layers once a prompt.
    """
    shape, tokenizer = model_files.shape(spec.model), model_files.tokenizer(spec.model)
    if not (shape and tokenizer and (template := model_files.template(spec.model))):
        return None
    stride = max(1, len(prompts) // MEASURED_PROMPTS)
    chats = [[{"role": m.role, "content": m.content} for m in each] for each in prompts[::stride]]
    try:
        texts = [template.render(messages=each) + task.lead_in for each in chats]
    except (jinja2.TemplateError, TypeError):
        return None
    start = len(tokenizer.encode(os.path.commonprefix(texts)))  # noqa: RUF071
    own = statistics.fmean(len(tokenizer.encode(each)) for each in texts) - start
    lowest = matching(shape.linear_layers, spec.target_modules, spec.model)[0]
    frozen = int(lowest.split(".")[2]) * shape.layer_weights
    trained = shape.depth * shape.layer_weights - frozen

    flops = 0.0
    if sft := spec.sft:
        answers = list(completions.values())[::stride]
        reply = statistics.fmean(len(tokenizer.encode(each)) for each in answers)
        rows = sft.max_steps * sft.batch_size
        flops += FORWARD * frozen * (start + min(rows, len(completions)) * (own + reply))
        flops += BOTH_WAYS * trained * (sft.max_steps * start + rows * (own + reply))
        flops += BOTH_WAYS * shape.head_weights * rows * (reply + 1)
    if spec.max_steps:
        groups = spec.max_steps * spec.batch_size // spec.group_size
        replies = spec.max_steps * spec.batch_size * (spec.max_completion_tokens - 1)
        # With replies of one token, the pass that samples is also the one that trains.
        passes = BOTH_WAYS + FORWARD * bool(replies)
        flops += FORWARD * frozen * (start + min(groups, len(prompts)) * own + replies)
        flops += passes * trained * (spec.max_steps * start + groups * own + replies)
        flops += (FORWARD + BOTH_WAYS) * shape.head_weights * (groups + replies)
    return flops / LAPTOP_FLOPS
