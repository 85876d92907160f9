"""Finds hidden prompts in what a job trained on, whatever the case and punctuation."""

import collections
import itertools
import json
import operator
import re
from collections.abc import Sequence

from aitai.types.tasks import Task

FEWEST_WORDS = 5
_WORD = re.compile(r"[^\W_]+")
_ESCAPE = re.compile(r"\\([\\nrt]|u[0-9a-fA-F]{4})")


def overlapping(hidden: Sequence[str], trained: Sequence[str]) -> list[bool]:
    """Whether each hidden prompt stands in a trained one, whatever the case and punctuation."""
    everything = "\n".join(map(plain, set(trained)))
    return [plain(prompt) in everything for prompt in hidden]


def trained_on(hidden: Sequence[str], trained: Sequence[str], task: Task) -> list[bool]:
    """In real data a test row can be part of a longer public row. It then counts only if whole."""
    files = [_ESCAPE.sub(lambda m: json.loads(f'"{m[0]}"'), each) for each in task.files.values()]
    whole = set(map(plain, trained))
    found = zip(hidden, overlapping(hidden, trained), overlapping(hidden, files), strict=True)
    return [plain(prompt) in whole if is_public else seen for prompt, seen, is_public in found]


def nearly_repeated(hidden: Sequence[str], trained: Sequence[str]) -> list[bool]:
    """Whether a trained text is each hidden one, but for case, punctuation and one word.

    A text of under `FEWEST_WORDS` words must be repeated whole.
    """
    by_end = collections.defaultdict(list)
    for words in {tuple(plain(each).split()) for each in trained}:
        for end in (words[:2], words[-2:]):
            by_end[len(words), end].append(words)

    def is_repeated(words: tuple[str, ...]) -> bool:
        slack = int(len(words) >= FEWEST_WORDS)
        lengths = range(len(words) - slack, len(words) + slack + 1)
        # One edit leaves at least one end as it was.
        ends = itertools.product(lengths, (words[:2], words[-2:]))
        alike = (other for key in ends for other in by_end.get(key, ()))
        return any(_kept(words, each) >= max(len(words), len(each)) - slack for each in alike)

    return [is_repeated(tuple(plain(each).split())) for each in hidden]


def _kept(one: Sequence[str], other: Sequence[str]) -> int:
    """How many words two texts share at their start and their end."""
    ends = map(operator.eq, one, other), map(operator.eq, one[::-1], other[::-1])
    return sum(sum(itertools.takewhile(bool, each)) for each in ends)


def plain(text: str) -> str:
    return f" {' '.join(_WORD.findall(text.casefold()))} "
