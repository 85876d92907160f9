"""Gives one spelling to a target that a table spells in several ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable

from aitai_table.reading.columns import fold

TYPO_SHARE, SHORTEST_WORD = 0.25, 3
"""A rarer spelling is a typo if it has at most this share of the usual one's rows.

Short labels such as m and M, or mW and MW, may well differ in nothing but case.
"""

Spell = Callable[[str], str]
Speller = Callable[[Counter[str]], Spell]
"""It is given the number of rows that each target has."""


def as_numbers(counts: Counter[str]) -> Spell:
    """pandas writes 1 as 1.0 once a column has a gap, so joined files have both spellings."""
    return _first(sorted(counts, key=len), lambda x: re.sub(r"^(-?[0-9]+)\.0+$", r"\1", x))


def as_labels(counts: Counter[str]) -> Spell:
    """Without typos, and with one order for a list of labels that also stand alone."""
    by_use = sorted(counts, key=lambda each: (-counts[each], each))
    usual = _first(by_use, loosely)

    def without_typo(label: str) -> str:
        meant = usual(label)
        is_typo = len(meant) >= SHORTEST_WORD and counts[label] <= TYPO_SHARE * counts[meant]
        return meant if is_typo else label

    def as_set(label: str) -> Hashable:
        parts = frozenset(each.strip() for each in re.split(r"[,;|+]", label))
        return parts if len(parts) > 1 and all(each in counts for each in parts) else label

    in_order = _first(by_use, as_set)
    return lambda label: in_order(without_typo(label))


def loosely(label: str) -> str:
    """The same for labels that differ in case, spacing, the width of letters or a full stop."""
    return fold(unicodedata.normalize("NFKC", label)).rstrip(".")


def _first(targets: list[str], meaning: Callable[[str], Hashable]) -> Spell:
    """Spells a target as the first of these that means the same."""
    spellings = {meaning(each): each for each in reversed(targets)}
    return lambda target: spellings.get(meaning(target), target)
