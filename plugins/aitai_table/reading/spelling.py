"""Gives one spelling to a target that a table spells in several ways."""

import collections
import re
from collections.abc import Callable, Collection, Hashable, Iterable

Meaning = Callable[[str, Collection[str]], Hashable]
"""Of a target, given all the table's targets. It is the same for two spellings of one thing."""


def as_number(target: str, _: Collection[str]) -> Hashable:
    """pandas writes 1 as 1.0 once a column has a gap, so joined files have both spellings."""
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", target)


def as_set(target: str, targets: Collection[str]) -> Hashable:
    """The order does not matter in a list of labels that also stand alone."""
    parts = frozenset(each.strip() for each in re.split(r"[,;|+]", target))
    return parts if len(parts) > 1 and all(each in targets for each in parts) else target


def speller(targets: Iterable[str], meaning: Meaning) -> Callable[[str], str]:
    """Spells a target in the shortest way that these do, and of those the most common."""
    counts, spellings = collections.Counter(targets), dict[Hashable, str]()
    for each in sorted(counts, key=lambda each: (len(each), -counts[each], each)):
        spellings.setdefault(meaning(each, counts), each)
    return lambda target: spellings.get(meaning(target, counts), target)
