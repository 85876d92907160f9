"""What a base model's small files say of a job: whether its prompts fit, and its layers exist.

This runs in every validation, whatever the backend, so it loads neither the weights nor PyTorch.
What cannot be known here, as when the model cannot be fetched, is left for training to find.
"""

import time
from collections.abc import Iterator, Mapping, Sequence

import jinja2
import regex
import tokenizers

from aitai.errors import JobError, Problem
from aitai.job import model_files
from aitai.types.backend import Job
from aitai.types.policy import Message
from aitai.types.tasks import Task

MATCHING_SECONDS = 1.0


def problems(
    job: Job, task: Task, prompts: Sequence[Sequence[Message]], completions: Mapping[int, str]
) -> Iterator[Problem]:
    spec, config = job.spec, model_files.read_json(job.spec.model, "config.json")
    if shape := model_files.shape(spec.model):
        try:
            matching(shape.linear_layers, spec.target_modules, spec.model)
        except JobError as error:
            yield error.problem
    template = model_files.template(spec.model) if config else None
    if template and (tokenizer := model_files.tokenizer(spec.model)):
        room = min(spec.seq_len, config.get("max_position_embeddings") or spec.seq_len)
        yield from _unfit(prompts, completions, task.lead_in, template, tokenizer, room)


def matching(layers: Sequence[str], patterns: Sequence[str] | None, model: str) -> list[str]:
    """The layers that a job's `target_modules` names, by prime-rl's rule."""
    chosen = set(layers if patterns is None else ())
    end = time.thread_time() + MATCHING_SECONDS
    for pattern in patterns or ():
        search = rf"(^|\.){pattern}(\.|$)" if regex.fullmatch(r"[\w-]+", pattern) else pattern
        try:
            found = [
                name
                for name in layers
                if regex.search(search, name, timeout=max(end - time.thread_time(), 0))
            ]
        except (TimeoutError, regex.error) as error:
            raise JobError(f"target_modules: {pattern!r} is too complex.", "job.toml") from error
        if not found:
            kinds = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise JobError(
                f"target_modules: {pattern!r} matches no linear layer of {model} that can be "
                f"trained. Those are {kinds}, from {layers[0]} to {layers[-1]}.",
                "job.toml",
            )
        chosen.update(found)
    return [name for name in layers if name in chosen]


def too_long(index: int, length: int, room: int, with_completion: bool = False) -> JobError:
    what, rest = (
        (", with its completion,", "the stop token") if with_completion else ("", "a reply")
    )
    return JobError(
        f"The prompt of task {index}{what} has {length} tokens, which leaves no room for {rest} "
        f"in seq_len = {room}. Raise seq_len or shorten the prompts.",
        "job.toml",
    )


def _unfit(
    prompts: Sequence[Sequence[Message]],
    completions: Mapping[int, str],
    lead_in: str,
    template: jinja2.Template,
    tokenizer: tokenizers.Tokenizer,
    room: int,
) -> Iterator[Problem]:
    """The first prompt that leaves no room for a reply, or that the chat template refuses."""
    for index, chat in enumerate(prompts):
        messages = [{"role": each.role, "content": each.content} for each in chat]
        try:
            text = template.render(messages=messages) + lead_in + completions.get(index, "")
        except JobError as error:
            yield Problem("taskset.py", None, f"The chat template refuses task {index}: {error}")
            return
        except (jinja2.TemplateError, TypeError):
            return
        # No token is shorter than a byte, so a short text needs no counting.
        if len(text.encode()) >= room:
            length = len(tokenizer.encode(text, add_special_tokens=False))
            if length >= room:
                yield too_long(index, length, room, index in completions).problem
                return
