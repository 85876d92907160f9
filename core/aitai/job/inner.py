"""The inner loop: a job's supervised stage, then GRPO, on one LoRA adapter.

GRPO differs from the paper as prime-rl's does. An advantage is a reward less its group's mean, not
divided by the deviation. Each batch is sampled from the present weights and gives one step, so
there is no clipping, and there is no reference model.

All that makes a job mean the same on every backend is here: the order of its tasks, its schedules,
its advantages and its clock. A backend brings the arithmetic, as an `InnerTrainer`.
"""

import functools
import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import attrs
import structlog

from aitai.clock import Clock
from aitai.errors import JobError
from aitai.job.channel import Taskset
from aitai.job.recorder import Recorder
from aitai.types.backend import Completion, JobSpec, SftSpec, Trained, TrainRequest
from aitai.types.method import advantages
from aitai.types.policy import Chat

log = structlog.get_logger()


@attrs.frozen
class Example:
    """One of a job's own tasks."""

    task: int
    """Its place in the taskset."""
    chat: Chat
    completion: str = ""
    """In the supervised stage, what should follow the lead-in."""


class InnerTrainer(Protocol):
    """A base model with a fresh adapter, for one job."""

    async def begin(self, stage: SftSpec | JobSpec, examples: Sequence[Example]) -> None:
        """Start a stage with a new AdamW, of the stage's `weight_decay` and `max_norm`.

        `examples` are all that the stage will use, in order of first use.
        """

    async def imitate(self, batch: Sequence[Example], lr: float) -> float | None:
        """Take a step on the mean cross-entropy of the completions' tokens. Give it, if known."""

    async def sample(self, chats: Mapping[int, Chat]) -> Mapping[int, Completion]:
        """The next reply of each rollout, by its place in the batch, if `seq_len` has room."""

    async def reinforce(self, advantages: Sequence[float], lr: float) -> None:
        """Take a policy-gradient step on the replies since the last, by their rollouts' advantages.

        The loss is a mean over the replies' tokens. Replies with an advantage of 0 are left out,
        and if that is all of them, no step is taken.
        """


async def run_inner_loop(
    trainer: InnerTrainer, taskset: Taskset, request: TrainRequest, clock: Clock | None = None
) -> Trained:
    """Take all of a job's steps. `clock` is the trainer's, as in `Taskset.time_limit`."""
    spec, record = request.job.spec, Recorder(taskset, request)
    try:
        async with taskset.time_limit(clock):
            if spec.sft:
                await _supervised_stage(trainer, taskset, request, spec.sft, record)
            if spec.max_steps:
                await _rl_stage(trainer, taskset, request, record)
    except TimeoutError:
        fault = JobError(
            f"Training reached the limit of {request.seconds:g} seconds after "
            f"{len(record.losses) + len(record.rewards)} of {all_steps(spec)} steps. Use fewer "
            "steps, or a smaller batch or model."
        )
    except JobError as error:
        fault = error
    else:
        return record.trained()
    fault.trained = record.trained()
    raise fault


async def _supervised_stage(
    trainer: InnerTrainer, taskset: Taskset, request: TrainRequest, sft: SftSpec, record: Recorder
) -> None:
    completions = await taskset.completions(request.lead_in)
    record.seen.update(completions.values())
    examples = [Example(n, taskset.prompts[n], text) for n, text in completions.items()]
    batches = _batches(examples, sft.max_steps, sft.batch_size, request.seed)
    await trainer.begin(sft, _distinct(batches))
    for step, batch in enumerate(batches):
        loss = await trainer.imitate(batch, sft.scheduler.rate(sft.lr, step, sft.max_steps))
        record.losses.append(loss)
        shown = loss and round(loss, 3)
        log.debug("supervised step", step=f"{step + 1}/{sft.max_steps}", loss=shown)


async def _rl_stage(
    trainer: InnerTrainer, taskset: Taskset, request: TrainRequest, record: Recorder
) -> None:
    spec, size = request.job.spec, request.job.spec.group_size
    examples = [Example(n, chat) for n, chat in enumerate(taskset.prompts)]
    seed = random.Random(request.seed).random()
    batches = _batches(examples, spec.max_steps, spec.batch_size // size, seed)
    await trainer.begin(spec, _distinct(batches))
    for step, batch in enumerate(batches):
        members = [example for example in batch for _ in range(size)]
        rollouts = await taskset.play(
            [each.task for each in members],
            functools.partial(_sample, trainer, members, spec, record),
            turns=request.turns,
            lead_in=request.lead_in,
        )
        groups = [rollouts[i : i + size] for i in range(0, len(rollouts), size)]
        relative = [a for group in groups for a in advantages([each.reward for each in group])]
        await trainer.reinforce(relative, spec.scheduler.rate(spec.lr, step, spec.max_steps))
        await record.add_step([each.task for each in batch], groups)
        shown = round(record.rewards[-1], 3)
        log.debug("job step", step=f"{step + 1}/{spec.max_steps}", reward=shown)


def all_steps(spec: JobSpec) -> int:
    return spec.max_steps + (spec.sft.max_steps if spec.sft else 0)


def epochs(count: int, seed: float) -> Iterator[int]:
    """Every index below `count`, again and again, in a new order each time."""
    rng = random.Random(seed)
    while True:
        yield from rng.sample(range(count), count)


def _batches(examples: list[Example], steps: int, size: int, seed: float) -> list[list[Example]]:
    order = epochs(len(examples), seed)
    return [[examples[i] for i in itertools.islice(order, size)] for _ in range(steps)]


def _distinct(batches: list[list[Example]]) -> list[Example]:
    return list({each.task: each for batch in batches for each in batch}.values())


async def _sample(
    trainer: InnerTrainer,
    members: list[Example],
    spec: JobSpec,
    record: Recorder,
    chats: Mapping[int, Chat],
) -> Mapping[int, Completion]:
    """A rollout whose context fills up just ends, but a task with no room at all is a fault."""
    replies = await trainer.sample(chats)
    record.sampled += replies.values()
    for place in chats:
        if place not in replies and chats[place] == members[place].chat:
            raise JobError(
                f"The prompt of task {members[place].task} leaves no room for a reply in seq_len = "
                f"{spec.seq_len}. Raise seq_len or shorten the prompts.",
                "job.toml",
            )
    return replies
