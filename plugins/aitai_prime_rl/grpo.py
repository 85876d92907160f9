"""The inner loop on a GPU machine: the machine samples and learns, and the job's code stays here.

That code runs in the run's sandbox, as it does for validation. The order of the tasks, the
advantages and the clock are those of the `local` backend, so that a job means the same on both.
"""

import dataclasses
import itertools
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence

import structlog

from aitai import (
    Completion,
    JobError,
    JobSpec,
    Message,
    Rollout,
    SftSpec,
    Taskset,
    Trained,
    TrainRequest,
    advantages,
)
from aitai_prime_rl.link import Link
from aitai_prime_rl.onboard.protocol import Step

log = structlog.get_logger()

Chat = tuple[Message, ...]


def all_steps(spec: JobSpec) -> int:
    return spec.max_steps + (spec.sft.max_steps if spec.sft else 0)


async def train(link: Link, taskset: Taskset, request: TrainRequest) -> Trained:
    """Take the job's steps on a machine that has begun it."""
    spec, curve = request.job.spec, list[float]()
    order = _epochs(len(taskset.prompts), random.Random(request.seed).random())
    prompts, rollouts, taught = set(map(_text, taskset.prompts)), [], 0
    try:
        async with taskset.time_limit():
            if spec.sft:
                completions = await taskset.completions(request.lead_in)
                prompts.update(completions.values())
                for batch in _batches(taskset, completions, spec.sft, request.seed):
                    await link.call("teach", None, examples=batch, step=_step(spec.sft, taught))
                    taught += 1
                    log.debug("supervised step", episode=request.episode, job_step=taught)
            for step in range(spec.max_steps):
                groups = itertools.islice(order, spec.batch_size // spec.group_size)
                tasks = [task for task in groups for _ in range(spec.group_size)]
                rollouts = await _play(link, taskset, tasks, request)
                if request.turns > 1:
                    prompts.update(_text(each.chat) for each in rollouts)
                rewards = [each.reward for each in rollouts]
                relative = _advantages(rewards, spec.group_size)
                await link.call("learn", None, advantages=relative, step=_step(spec, step))
                curve.append(statistics.fmean(rewards))
                log.debug("job step", episode=request.episode, job_step=step + 1, reward=curve[-1])
    except TimeoutError:
        raise JobError(
            f"Training reached the limit of {request.seconds:g} seconds after "
            f"{taught + len(curve)} of {all_steps(spec)} steps. Use fewer steps, or a smaller "
            "batch or model."
        ) from None
    return Trained(
        seconds=taskset.seconds,
        rewards=tuple(curve),
        prompts=tuple(sorted(prompts)),
        samples=tuple(rollouts),
    )


def _batches(
    taskset: Taskset, completions: Mapping[int, str], stage: SftSpec, seed: int
) -> Iterator[list[object]]:
    examples = [(task, as_json(taskset.prompts[task]), text) for task, text in completions.items()]
    order = _epochs(len(examples), seed)
    for _ in range(stage.max_steps):
        yield [examples[each] for each in itertools.islice(order, stage.batch_size)]


def _step(stage: JobSpec | SftSpec, number: int) -> dict[str, float]:
    lr = stage.scheduler.rate(stage.lr, number, stage.max_steps)
    return dataclasses.asdict(Step(lr, stage.weight_decay, stage.max_norm))


def _advantages(rewards: Sequence[float], size: int) -> list[float]:
    return [
        each for i in range(0, len(rewards), size) for each in advantages(rewards[i : i + size])
    ]


async def _play(
    link: Link, taskset: Taskset, tasks: Sequence[int], request: TrainRequest
) -> list[Rollout]:
    async def sample(chats: Mapping[int, Chat]) -> dict[int, Completion]:
        # The rollouts of a group share their first chat, which is sent once.
        waiting: dict[Chat, list[int]] = {}
        for rollout, chat in chats.items():
            waiting.setdefault(chat, []).append(rollout)
        sent = [(as_json(chat), rollouts) for chat, rollouts in waiting.items()]
        replies = {n: Completion(**said) for n, said in await link.call("sample", None, chats=sent)}
        for rollout in chats.keys() - replies.keys():
            if chats[rollout] == taskset.prompts[tasks[rollout]]:
                raise JobError(
                    f"The prompt of task {tasks[rollout]} leaves no room for a reply in seq_len = "
                    f"{request.job.spec.seq_len}. Raise seq_len or shorten the prompts.",
                    "job.toml",
                )
        return replies

    return await taskset.play(tasks, sample, turns=request.turns, lead_in=request.lead_in)


def _epochs(count: int, seed: float) -> Iterator[int]:
    rng = random.Random(seed)
    while True:
        yield from rng.sample(range(count), count)


def _text(chat: Chat) -> str:
    return "\n".join(message.content for message in chat)


def as_json(chat: Chat) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in chat]
