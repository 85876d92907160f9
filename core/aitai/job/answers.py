"""Has a model answer a family's items, turn by turn. The family's code stays in this process."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import cast

import attrs

from aitai.errors import AitaiError, InfraError
from aitai.tasks.guard import SCORE, GuardedFamily, on_family_thread
from aitai.tasks.instance import TaskInstance
from aitai.types.policy import Chat, Message
from aitai.types.tasks import Family, Item


@attrs.frozen
class Answers:
    """A model's last reply to each item, and its score."""

    replies: Sequence[str]
    scores: Sequence[float]
    earlier: Sequence[Sequence[str]]
    """The replies before the last."""
    parts: Sequence[Mapping[str, float]] = ()
    """What the scorer names beside each score."""


def _response(family: Family, item: Item, replies: Sequence[str], turns: int) -> str | None:
    """What the model is told next, or None when the exchange is over."""
    if len(replies) >= turns:
        return None
    told = family.respond(item, tuple(replies)) if hasattr(family, "respond") else False
    if not (told is None or (told and isinstance(told, str))):
        raise AitaiError(
            f"The family allows {turns} turns, so it needs a method respond(item, replies) that "
            "gives some text, or None to end the exchange."
        )
    return told


async def answer(
    instance: TaskInstance,
    items: Sequence[Item],
    generate: Callable[[tuple[Chat, ...]], Awaitable[Sequence[str]]],
) -> Answers:
    said: list[list[str]] = [[] for _ in items]
    waiting: dict[int, Chat] = {i: (Message("user", item.prompt),) for i, item in enumerate(items)}

    def go_on(chats: Mapping[int, Chat], replies: Sequence[str]) -> dict[int, Chat]:
        task, longer = instance.task, {}
        for (index, chat), reply in zip(chats.items(), replies, strict=True):
            said[index].append(reply)
            if told := _response(instance.family, items[index], said[index], task.limits.turns):
                whole = task.lead_in + reply
                longer[index] = (*chat, Message("assistant", whole), Message("user", told))
        return longer

    while waiting:
        replies = await generate(tuple(waiting.values()))
        if len(replies) != len(waiting):
            raise InfraError(f"The backend gave {len(replies)} replies to {len(waiting)} prompts.")
        waiting = await on_family_thread(functools.partial(go_on, waiting, replies))
    last = [each[-1] for each in said]
    scorer = cast(GuardedFamily, instance.family).parts
    parts = await on_family_thread(lambda: list(map(dict, map(scorer, items, last))))
    if not (scores := [each.pop(SCORE) for each in parts]):
        raise AitaiError(f"The family {instance.name} made no hidden item. Give at least one.")
    return Answers(last, scores, [each[:-1] for each in said], parts)
