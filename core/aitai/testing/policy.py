"""The contract of a policy trainer."""

import asyncio
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import attrs

from aitai.run.setup import load_setup
from aitai.tasks.instance import TaskInstance
from aitai.testing.stage import TOKENS, TURNS, require, small_task, staged
from aitai.types.policy import Message, Policy, PolicyTrainer, Trajectory, Turn, TurnRequest


async def check(create: Callable[[], Policy], model: str, max_drift: float) -> None:
    setup = load_setup(None, {"episode.max_turns": TURNS, "episode.max_tokens": TOKENS})
    family: Any = SimpleNamespace(task=lambda *_: small_task(model))
    instance = TaskInstance(family, "contract", 0, setup.config)
    request = TurnRequest(
        episode="0001-00-00",
        task=instance.task,
        messages=setup.prompt(instance),
        tools=setup.tools,
        earlier=(),
        max_tokens=TOKENS // TURNS,
        seed=0,
    )
    async with staged(create, model) as (policy, context):
        group = await _group(policy, request, 0)
        await _sample(policy, _follow_up(request, group[0].turns[0]))
        if not isinstance(policy, PolicyTrainer):
            require(not hasattr(policy, "update"), "A trainer needs update, save and load.")
            return
        await _update(policy, group, max_drift, "Turns from the current weights")
        (checkpoint := context.folder.with_name("checkpoint")).mkdir()
        await policy.save(checkpoint)
        require(any(checkpoint.iterdir()), "save must write into its folder.")
        group = await _group(policy, request, 1)
        async with staged(create, model) as (resumed, _):
            assert isinstance(resumed, PolicyTrainer)
            await resumed.load(checkpoint)
            await _update(resumed, group, max_drift, "After load, turns from the saved weights")


async def _group(policy: Policy, request: TurnRequest, step: int) -> list[Trajectory]:
    requests = [
        attrs.evolve(request, episode=f"{step + 1:04}-00-{i:02}", seed=2 * step + i) for i in (0, 1)
    ]
    turns = await asyncio.gather(*(_sample(policy, each) for each in requests))
    return [
        Trajectory(each.episode, (turn,), advantage)
        for each, turn, advantage in zip(requests, turns, (0.5, -0.5), strict=True)
    ]


def _follow_up(request: TurnRequest, turn: Turn) -> TurnRequest:
    replies = [Message("tool", "Error.", tool_call_id=c.id) for c in turn.message.tool_calls]
    messages = (*request.messages, turn.message, *(replies or [Message("user", "Use a tool.")]))
    return attrs.evolve(request, messages=messages, earlier=(turn,), max_tokens=16)


async def _sample(policy: Policy, request: TurnRequest) -> Turn:
    turn = await policy.sample(request)
    require(turn.message.role == "assistant", "A turn's message must have the role assistant.")
    require(
        0 < turn.length <= request.max_tokens,
        f"A turn must have from 1 to max_tokens = {request.max_tokens} tokens, not {turn.length}.",
    )
    require(
        all(isinstance(each.arguments, str) for each in turn.message.tool_calls),
        "A tool call's arguments must be JSON text.",
    )
    if isinstance(policy, PolicyTrainer):
        require(
            len(turn.tokens) == len(turn.logprobs) == turn.length
            and all(-math.inf < each <= 1e-6 for each in turn.logprobs),
            "A trainer must give each sampled token, and its finite log-probability.",
        )
    return turn


async def _update(
    trainer: PolicyTrainer, group: Sequence[Trajectory], max_drift: float, turns: str
) -> None:
    update = await trainer.update(group)
    sampled = sum(turn.length for each in group for turn in each.turns)
    require(
        update.applied and 0 < update.tokens <= sampled,
        f"An update must train on sampled tokens, of which there were {sampled}: {update}.",
    )
    require(
        update.drift <= max_drift and abs(update.importance_ratio - 1) <= 2 * max_drift,
        f"{turns} must have an importance ratio of 1: {update}.",
    )
