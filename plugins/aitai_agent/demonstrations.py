"""The episodes that the warm start imitates: random jobs, in real conversations.

A demonstration is one turn, and they come in rounds. A round has two whole jobs for one task. It
has one of them written again after the real validator refused it for an error. And it has the data
code of jobs for other tasks: nearly all that must be read from a task is there, at little cost.

The data code is right: it reads the task's file, or is the `generator` that the family offers. The
reward, the base model and the settings are drawn at random.
"""

import itertools
import json
import operator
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
from aitai_agent import data, faults, recipes

WHOLE, FIXES, DRILLS = 2, 1, 8
"""How many turns of a round are a whole job, fix one, and are only the data code of another."""
ROUND_SIZE = WHOLE + FIXES + DRILLS
OTHER_MODELS = ("HuggingFaceTB/SmolLM2-360M-Instruct", "Qwen/Qwen3-0.6B", "Qwen/Qwen3-1.7B")


@attrs.frozen
class Demonstration:
    instance: TaskInstance
    files: Mapping[str, str]
    refused: Mapping[str, str] | None = None
    """What is submitted first, in a demonstration that fixes it."""
    start: Mapping[str, str] | None = None
    """If only this start of the files is to be learned."""


def rounds(setup: Setup) -> Iterator[list[Demonstration]]:
    """Without end, on the config's training families alone."""
    rng = random.Random(derive_seed(setup.settings["seed"], "warm start"))
    options = {name: _evenly(each, rng) for name, each in recipes.CHOICES.items()}
    tasks = _tasks(setup, rng)
    while True:
        first, *others = itertools.islice(tasks, 1 + DRILLS)
        # With the same limits, a round's prompts start alike, and that start is computed once.
        limits = _varied(first.task.limits, rng)
        for each in (first, *others):
            own = attrs.evolve(limits, nominal_seconds=each.task.limits.nominal_seconds)
            tokens = rng.choice([each.task.reply_tokens, rng.randint(1, 12)])
            each.task = attrs.evolve(each.task, limits=own, reply_tokens=tokens)
        jobs = []
        for _ in range(WHOLE):
            recipe = {name: next(each) for name, each in options.items()}
            start = _data_code(first, recipe)
            jobs.append(Demonstration(first, recipes.job(recipe, first.task, start)))
        broken = [faults.with_an_error(recipe, first.task, rng, start) for _ in range(FIXES)]
        fixes = [attrs.evolve(jobs[-1], refused=each) for each in broken]
        yield [*jobs, *fixes, *(_drill(each, recipes.draw(rng)) for each in others)]


def _data_code(instance: TaskInstance, recipe: recipes.Recipe) -> str:
    generator = getattr(instance.family, "generator", lambda _: None)(instance.task)
    return data.generated(generator) if generator else recipes.data_code(recipe, instance.task)


def common_lines(setup: Setup) -> set[str]:
    """The lines that the tasks of all demonstrations have."""
    rng, found = random.Random(0), []
    for each in itertools.islice(_tasks(setup, rng), 32):
        each.task = attrs.evolve(each.task, limits=_varied(each.task.limits, rng))
        found.append(set(setup.prompt(each)[-1].content.split("\n")))
    return set.intersection(*found)


def _tasks(setup: Setup, rng: random.Random) -> Iterator[TaskInstance]:
    families = _evenly(setup.settings["tasks.train"], rng)
    return (setup.task(each, rng.getrandbits(31)) for each in families)


def _drill(instance: TaskInstance, recipe: recipes.Recipe) -> Demonstration:
    start = _data_code(instance, recipe)
    files = recipes.job(recipe, instance.task, start)
    return Demonstration(instance, files, start={"taskset.py": start})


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
    }
    if rng.random() < 0.7:
        limits = attrs.evolve(limits, job_tables=tuple(t for t in limits.job_tables if t != "sft"))
    return attrs.evolve(limits, **{k: v for k, v in changes.items() if rng.random() < 0.15})


class Teacher:
    """A policy that plays a demonstration in the student's tokens, and keeps the turn to learn.

    The student is not shown the lines in `hidden`. If there are any, nor is it shown its tools.
    """

    def __init__(
        self, student: Imitator, demonstration: Demonstration, hidden: Collection[str] = ()
    ) -> None:
        self._student, self._demonstration, self._hidden = student, demonstration, hidden
        self.turn: Turn | None = None

    async def open(self, context: Context) -> None:
        """The student is open already."""

    async def sample(self, request: TurnRequest) -> Turn:
        files, refused = self._demonstration.files, self._demonstration.refused
        if self._hidden:
            request = attrs.evolve(request, messages=self._shortened(request.messages), tools=())
        if refused and not request.earlier:
            return await self._student.as_turn(request, submission(refused))
        changed = {name: text for name, text in files.items() if text != (refused or {}).get(name)}
        self.turn = await self._student.as_turn(request, submission(changed))
        if start := self._demonstration.start:
            cut = await self._student.as_turn(request, submission(start))
            shared = itertools.takewhile(bool, map(operator.eq, self.turn.tokens, cut.tokens))
            self.turn = attrs.evolve(self.turn, tokens=self.turn.tokens[: sum(shared)])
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
