"""One generator as a family.

The small level is the first step of the generator's curriculum, and the full level is its default.
A hash of each item makes it public or hidden, since an easy generator often repeats itself.
"""

import contextlib
import copy
import dataclasses
import functools
import importlib.metadata
import inspect
import io
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
from reasoning_gym import factory

from aitai import ConfigError, Family, Item, Level, Task, derive_seed
from aitai.errors import suggest
from aitai_families import plain_job, task_from

COUNTS: Mapping[Level, tuple[int, int]] = {"small": (320, 96), "full": (600, 200)}
"""Public items, and hidden ones."""
TRIES_AN_ITEM, FEWEST_ITEMS = 4, 30
ENDING = '\nEnd your reply with "Answer:" and the answer.'
NOT_A_NUMBER = re.compile(r"(?i)(?<![a-z])nan[ij]?(?![a-z])")
"""Every comparison with NaN is false, which some verifiers take for no difference."""
RUNS_TEXT = re.compile(r"\b(eval|exec|parse_expr|sympify)\(")


def find(name: str) -> "Gym":
    if name not in factory.DATASETS:
        raise ConfigError(f"reasoning-gym has no {name!r}. {suggest(name, factory.DATASETS)}")
    module = inspect.getmodule(factory.DATASETS[name][0])
    # A job decides what its model replies, and a verifier runs outside the sandbox.
    if module is None or RUNS_TEXT.search(inspect.getsource(module)):
        raise ConfigError(
            f"gym:{name} is not offered: its code evaluates text as Python, so a trained model's "
            "reply could run on this machine. Choose another generator."
        )
    return Gym(name)


@functools.cache
def _dataset(name: str, level: Level) -> Any:
    kind, default = factory.DATASETS[name]
    try:
        is_eased = level == "small" and factory.has_curriculum(name)
        config = factory.create_curriculum(name).generate_configuration() if is_eased else default()
        return kind(config=config)
    except Exception as error:
        raise ConfigError(f"gym:{name} cannot start ({error!r}). Choose another.") from error


def _is_hidden(question: str, answer: str) -> bool:
    """Many questions can share a sentence as their answer, and a model would learn it by heart."""
    asked, said = (re.findall(r"[^\W_]+", each.casefold()) for each in (question, answer))
    is_sentence = sum(word.isalpha() for word in said) >= 3
    return derive_seed(sorted(said) if is_sentence else asked) % 2 == 1


@functools.lru_cache(64)
def _entries(name: str, level: Level, seed: int, hidden: bool) -> dict[str, Any]:
    """By prompt. A verifier needs its entry as it was made, which JSON would not keep."""
    count, items = COUNTS[level][hidden], dict[str, Any]()
    # Some generators print, and standard output may be carrying JSON.
    with contextlib.redirect_stdout(io.StringIO()):
        model = _dataset(name, level)
        config = dataclasses.replace(model.config, seed=seed, size=TRIES_AN_ITEM * count)
        for entry in type(model)(config=config):
            if not isinstance(entry["answer"], str):
                raise ConfigError(f"gym:{name} gives no answers to train on. Choose another.")
            question, answer = entry["question"].strip(), entry["answer"].strip()
            if answer and _is_hidden(question, answer) == hidden:
                items[question + ENDING * (level == "full")] = entry
            if len(items) == count:
                break
    if len(items) < FEWEST_ITEMS:
        raise ConfigError(f"gym:{name} has too few distinct questions at the {level} level.")
    return items


def _draw(name: str, level: Level, seed: int, hidden: bool) -> list[Item]:
    entries, state = _entries(name, level, seed, hidden), {"level": level, "seed": str(seed)}
    return [Item(prompt, entry["answer"].strip(), (), state) for prompt, entry in entries.items()]


@attrs.frozen
class Gym(Family):
    name: str

    @property
    def version(self) -> str:
        return importlib.metadata.version("reasoning-gym")

    def task(self, seed: int, level: Level) -> Task:
        examples = _draw(self.name, level, derive_seed("gym", seed), False)
        where = "its reply" if level == "small" else 'what follows its last "Answer:"'
        goal = (
            f"Teach a model to solve puzzles of the kind {self.name}, as the examples do. "
            f"The model is right when the puzzle's verifier gives full marks to {where}."
        )
        return task_from(examples, level, goal, "The answer is")

    def hidden(self, seed: int, level: Level, rng: random.Random) -> Sequence[Item]:
        return _draw(self.name, level, rng.getrandbits(31), True)

    def score(self, item: Item, reply: str) -> float:
        """Only full marks count. Verifiers give part marks for any reply, or for a list of them."""
        said = re.split(r"(?i)\banswer\W{0,2}:", reply)[-1].strip()
        if NOT_A_NUMBER.search(said) and not NOT_A_NUMBER.search(item.answer):
            return 0.0
        level, seed = item.state["level"], int(item.state["seed"])
        verifier, entry = (
            _dataset(self.name, level),
            _entries(self.name, level, seed, True)[item.prompt],
        )
        for text in dict.fromkeys([said, said.removesuffix(".")]):
            try:
                if text and verifier.score_answer(text, copy.deepcopy(entry)) == 1:
                    return 1.0
            except Exception:
                # Some verifiers raise on a reply that they cannot parse.
                continue
        return 0.0

    def reference_job(self, task: Task) -> Mapping[str, str]:
        return plain_job(task)
