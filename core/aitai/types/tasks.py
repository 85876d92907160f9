"""Tasks, and the families that make them."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

import attrs

Level = Literal["small", "full"]
PLAIN = "examples"
"""The kind of a task that is given as its family made it."""


@attrs.frozen
class Item:
    """One question for the small model.

    `choices` are the answers that the prompt names, if it names any: they give the score of a
    blind guess, and let a scorer refuse a reply that lists them all.
    """

    prompt: str
    answer: str
    choices: tuple[str, ...] = ()
    state: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """What `Family.respond` needs to know, and the model is not told."""


@attrs.frozen(kw_only=True)
class Limits:
    """The most that a job may ask for. The defaults suit a tiny model on a CPU."""

    models: tuple[str, ...]
    max_steps: int = 60
    batch_size: int = 256
    seq_len: int = 256
    max_completion_tokens: int = 16
    lora_rank: int = 16
    turns: int = 1
    """Replies in a rollout, in training and in the hidden test alike."""
    seconds: float = 300
    """Training time, with that of the job's own code."""
    nominal_seconds: float = 0
    """Unless 0, a limit on a job's arithmetic on a CPU, in the seconds that a laptop would need.

    It is counted and not timed, so it can be tight and still mean the same on every machine.
    """
    job_tables: tuple[str, ...] = ("sft", "trainer.scheduler")
    """The optional tables of `job.toml` that a job may use, if the backend has them too."""


@attrs.frozen
class DataFault:
    """What a task's brief says is wrong with its examples."""

    kind: Literal["corrected answers", "bad source", "moved answers", "same answers"]
    name: str = ""
    """The column of corrections, or the source whose answers are wrong."""


@attrs.frozen(kw_only=True)
class Task:
    """All that the agent may know about what it is to do. Hidden items are no part of it."""

    brief: str
    files: Mapping[str, str]
    """Public files, laid into every job. By convention `train.jsonl` holds the examples."""
    limits: Limits
    reply_tokens: int
    """The length at which a reply to a hidden prompt is cut."""
    lead_in: str = ""
    """Words that start each of the small model's replies, in training and in evaluation alike.

    A tiny model never samples a bare answer, so without them no reply would be rewarded.
    Rewards and scorers see only what follows.
    """
    kind: str = PLAIN
    draft: Mapping[str, str] = attrs.field(factory=dict, hash=False)
    """Files that the agent finds in its workspace, and may change."""
    data_fault: DataFault | None = None
    examples: tuple[Item, ...] = ()
    """Those that the brief shows, in a task that has no file of them."""


class Family(Protocol):
    """Makes tasks from seeds. Equal arguments must give equal results.

    It may also have `version`, `fixed_test`, `blind_rules`, `development`, `specification`,
    `generator`, `prompt_start` and `variants`, which docs/families.md describes.
    """

    def task(self, seed: int, level: Level) -> Task: ...

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        """The test of task `seed`, drawn with `rng`, whose own seed is private to the run."""

    def score(self, item: Item, reply: str) -> float:
        """How right `reply` is, from 0 to 1. After several turns, only the last reply is scored."""

    def reference_job(self, task: Task) -> Mapping[str, str]:
        """The `job.toml` and `taskset.py` of a job that works. The agent never sees them."""

    def respond(self, item: Item, replies: Sequence[str]) -> str | None:
        """What the model is told after its replies so far, or None when the exchange is over.

        It is called only where `Limits.turns` is above 1. Any other family may leave it out.
        """
        raise TypeError("A family that allows several turns needs a method respond(item, replies).")


TaskKind = Callable[[Family, int, Level, Task], tuple[Task, Mapping[str, str]] | None]
"""Sets a family's task, given with its seed and level, in another way. The hidden test stays.

It gives the new task and that task's reference job, or None if the family cannot supply them.
"""
