"""Finds the labels that are more likely typos than labels. They are kept all the same."""

import re
from collections.abc import Iterator, Mapping, Sequence

from aitai_table.reading.spelling import loosely

MOST_NAMED = 8
MISSING = re.compile(r"NULL|null|NaN|nan|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
"""What databases, pandas and spreadsheets write in an empty cell. NA and None are often meant."""


def doubts(counts: Mapping[str, int]) -> Iterator[str]:
    """A sentence for each doubt, given the number of rows that each label has."""
    spellings: dict[str, str] = {}
    for label in sorted(counts):
        if (other := spellings.setdefault(loosely(label), label)) != label:
            yield f"{other!r} and {label!r} count as two labels. Is one a typo?"
    if single := [label for label, count in counts.items() if count == 1]:
        yield (
            f"labels with only one row: {named(single)}. If one is a typo, a missing value or "
            "part of a text, fix its row."
        )
    if missing := [x for x, count in counts.items() if count > 1 and MISSING.fullmatch(x)]:
        yield f"labels that look like missing values: {named(missing)}. Empty cells are skipped."


def named(labels: Sequence[str]) -> str:
    more = f" and {len(labels) - MOST_NAMED:,} more" if len(labels) > MOST_NAMED else ""
    return ", ".join(f"'{label[:40]}'" for label in labels[:MOST_NAMED]) + more
