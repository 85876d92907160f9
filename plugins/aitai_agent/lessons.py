"""The episodes that the warm start imitates: random jobs, in real conversations.

A lesson is one turn. Most are an episode's first. The others follow a submission that the real
validator refused, and write the faulty file again.
"""

import itertools
import json
import random
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs

from aitai import (
    Context,
    Imitator,
    Limits,
    Message,
    Setup,
    TaskInstance,
    ToolCall,
    Turn,
    TurnRequest,
    derive_seed,
)
from aitai_agent import faults, recipes

MENDS = 0.25
"""The share of lessons that mend a refused job."""
OTHER_MODELS = ("HuggingFaceTB/SmolLM2-360M-Instruct", "Qwen/Qwen3-0.6B", "Qwen/Qwen3-1.7B")


@attrs.frozen
class Lesson:
    instance: TaskInstance
    files: Mapping[str, str]
    refused: Mapping[str, str] | None
    """What is submitted first, in a lesson that mends it."""


def lessons(setup: Setup) -> Iterator[Lesson]:
    """Without end, on the config's training families alone."""
    settings = setup.settings
    rng = random.Random(derive_seed(settings["seed"], "warm start"))
    options = {name: _evenly(each, rng) for name, each in recipes.CHOICES.items()}
    for family in itertools.cycle(settings["tasks.train"]):
        instance = setup.task(family, rng.getrandbits(31))
        instance.task = attrs.evolve(instance.task, limits=_varied(instance.task.limits, rng))
        recipe = {name: next(each) for name, each in options.items()}
        refused = faults.spoiled(recipe, instance.task, rng) if rng.random() < MENDS else None
        yield Lesson(instance, recipes.job(recipe, instance.task), refused)


def _evenly(options: Collection[Any], rng: random.Random) -> Iterator[Any]:
    """Every option before any comes again, so that none is favoured by chance."""
    while True:
        yield from rng.sample(list(options), len(options))


def _varied(limits: Limits, rng: random.Random) -> Limits:
    """Other limits, so that the agent learns to read them and not to remember them."""
    changes: dict[str, Any] = {
        "models": tuple(rng.sample([limits.models[0], *OTHER_MODELS], rng.randint(1, 2))),
        "seq_len": rng.choice([320, 384, 400, 512, 640, 1024, 2048]),
        "max_steps": rng.randint(6, 28),
        "lora_rank": rng.choice([2, 4, 32]),
        "job_tables": tuple(each for each in limits.job_tables if each != "sft"),
    }
    return attrs.evolve(limits, **{k: v for k, v in changes.items() if rng.random() < 0.2})


class Teacher:
    """A policy that plays one lesson in the student's own tokens, and keeps the turn to learn.

    The student is not shown the lines in `hidden`. If there are any, nor is it shown its tools.
    """

    def __init__(self, student: Imitator, lesson: Lesson, hidden: Collection[str] = ()) -> None:
        self._student, self._lesson, self._hidden = student, lesson, hidden
        self.turn: Turn | None = None

    async def open(self, context: Context) -> None:
        """The student is open already."""

    async def sample(self, request: TurnRequest) -> Turn:
        files, refused = self._lesson.files, self._lesson.refused
        if self._hidden:
            request = attrs.evolve(request, messages=self._shortened(request.messages), tools=())
        if refused and not request.earlier:
            return await self._student.as_turn(request, submission(refused))
        changed = {name: text for name, text in files.items() if text != (refused or {}).get(name)}
        self.turn = await self._student.as_turn(request, submission(changed))
        # A turn without tokens ends the episode, so this job is neither validated nor trained.
        return Turn(Message("assistant", ""), (), (), ())

    def _shortened(self, messages: tuple[Message, ...]) -> tuple[Message, ...]:
        _, task, *rest = messages
        lines = [line for line in task.content.split("\n") if not line or line not in self._hidden]
        return Message("user", "\n".join(lines).strip()), *rest

    async def close(self) -> None:
        """The student stays open."""


def submission(files: Mapping[str, str], then: str = "submit") -> Message:
    """The turn that writes these files, and then calls a tool that takes no arguments."""
    calls = [("write_file", {"path": name, "content": text}) for name, text in files.items()]
    return Message(
        "assistant",
        "",
        tuple(
            ToolCall(name, json.dumps(arguments), f"call_{number}")
            for number, (name, arguments) in enumerate([*calls, (then, {})])
        ),
    )
