"""The inner loop on a GPU machine: the machine samples and learns, and the job's code stays here.

That code runs in the run's sandbox, as it does for validation. The order of the tasks, the
advantages and the clock are those of the `local` backend, so that a job means the same on both.
"""

import asyncio
import itertools
import random
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence

import structlog

from aitai import JobError, Message, Rollout, Taskset, Trained, TrainRequest, advantages
from aitai_prime_rl.link import Link

log = structlog.get_logger()

Chat = tuple[Message, ...]


async def train(link: Link, taskset: Taskset, request: TrainRequest) -> Trained:
    """Take the job's steps on a machine that has begun it."""
    spec, curve, began = request.job.spec, list[float](), time.monotonic()
    order, size = _epochs(len(taskset.prompts), request.seed), spec.group_size
    prompts = set(map(_text, taskset.prompts))
    try:
        async with asyncio.timeout(request.seconds):
            for step in range(1, spec.max_steps + 1):
                groups = itertools.islice(order, spec.batch_size // size)
                tasks = [task for task in groups for _ in range(size)]
                rollouts = await _play(link, taskset, tasks, request)
                if request.turns > 1:
                    prompts.update(_text(each.chat) for each in rollouts)
                rewards = [each.reward for each in rollouts]
                by_group = [advantages(rewards[i : i + size]) for i in range(0, len(rewards), size)]
                await link.call("learn", None, advantages=list(itertools.chain(*by_group)))
                curve.append(statistics.fmean(rewards))
                log.debug("job step", episode=request.episode, job_step=step, reward=curve[-1])
    except TimeoutError:
        raise JobError(
            f"Training reached the limit of {request.seconds:g} seconds after {len(curve)} of "
            f"{spec.max_steps} steps. Use fewer steps, or a smaller batch or model."
        ) from None
    return Trained(
        seconds=time.monotonic() - began,
        rewards=tuple(curve),
        prompts=tuple(sorted(prompts)),
        samples=tuple(rollouts),
    )


async def _play(
    link: Link, taskset: Taskset, tasks: Sequence[int], request: TrainRequest
) -> list[Rollout]:
    async def sample(chats: Mapping[int, Chat]) -> dict[int, str]:
        # The rollouts of a group share their first chat, which is sent once.
        waiting: dict[Chat, list[int]] = {}
        for rollout, chat in chats.items():
            waiting.setdefault(chat, []).append(rollout)
        sent = [(as_json(chat), rollouts) for chat, rollouts in waiting.items()]
        replies = dict(await link.call("sample", None, chats=sent))
        for rollout in chats.keys() - replies.keys():
            if chats[rollout] == taskset.prompts[tasks[rollout]]:
                raise JobError(
                    f"The prompt of task {tasks[rollout]} leaves no room for a reply in seq_len = "
                    f"{request.job.spec.seq_len}. Raise seq_len or shorten the prompts.",
                    "job.toml",
                )
        return replies

    return await taskset.play(tasks, sample, turns=request.turns, lead_in=request.lead_in)


def _epochs(count: int, seed: int) -> Iterator[int]:
    rng = random.Random(random.Random(seed).random())
    while True:
        yield from rng.sample(range(count), count)


def _text(chat: Chat) -> str:
    return "\n".join(message.content for message in chat)


def as_json(chat: Chat) -> list[dict[str, str]]:
    return [{"role": message.role, "content": message.content} for message in chat]
