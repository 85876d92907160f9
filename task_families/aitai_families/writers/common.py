"""What every writer needs: made-up people, some cities, and the form of a row."""

import random
import re
from typing import Any

Row = dict[str, Any]

CITIES = "Lisbon Prague Denver Seattle Geneva Munich Milan Houston Dubai Warsaw Miami Seoul"


def people(rng: random.Random, count: int) -> list[str]:
    """Names with different initials."""
    return [
        initial
        + rng.choice("aeiou")
        + rng.choice("lmnrv")
        + rng.choice(["i", "y", "ar", "on", "ek"])
        for initial in rng.sample("BCDFGHJKLMNPRSTVWZ", count)
    ]


def find(pattern: str, brief: str) -> tuple[str, ...]:
    if not (found := re.search(pattern, brief)):
        raise ValueError(f"The brief has nothing like {pattern!r}.")
    return found.groups()


def is_full(brief: str) -> bool:
    """Whether the model reasons first, and ends with a line that gives its answer."""
    return '"Answer:"' in brief


def example(brief: str, prompt: str, answer: object, **more: object) -> Row:
    ending = '\nEnd your reply with a line "Answer: ...".' if is_full(brief) else ""
    return {"prompt": prompt + ending, "answer": str(answer), **more}


def listed(options: list[str]) -> str:
    return " or ".join([", ".join(options[:-1]), options[-1]])
