"""Has a model answer a family's items, turn by turn. The family's code stays in this process."""

from collections.abc import Awaitable, Callable, Sequence

import attrs

from aitai.errors import AitaiError, InfraError
from aitai.job.task import TaskInstance
from aitai.types.policy import Chat, Message
from aitai.types.tasks import Family, Item


@attrs.frozen
class Answers:
    """A model's last reply to each item, and its score."""

    replies: Sequence[str]
    scores: Sequence[float]
    earlier: Sequence[Sequence[str]]
    """The replies before the last."""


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
    while waiting:
        replies = await generate(tuple(waiting.values()))
        if len(replies) != len(waiting):
            raise InfraError(f"The backend gave {len(replies)} replies to {len(waiting)} prompts.")
        for index, reply in zip(list(waiting), replies, strict=True):
            said[index].append(reply)
            if told := _response(
                instance.family, items[index], said[index], instance.task.limits.turns
            ):
                whole = instance.task.lead_in + reply
                waiting[index] += (Message("assistant", whole), Message("user", told))
            else:
                del waiting[index]
    last = [each[-1] for each in said]
    scores = list(map(instance.family.score, items, last))
    if not scores or not all(0 <= score <= 1 for score in scores):
        raise AitaiError(
            f"The family {instance.name} is broken: it must make at least one hidden item, and "
            "score every reply from 0 to 1."
        )
    return Answers(last, scores, [each[:-1] for each in said])
