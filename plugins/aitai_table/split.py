"""Splits a table into training, validation and hidden rows."""

import collections
import random
from collections.abc import Callable, Sequence

import attrs

from aitai import ConfigError
from aitai_table.reading.columns import fold
from aitai_table.reading.read import Row

FEWEST_ROWS = 10
MOST_VALIDATION, MOST_HIDDEN = 300, 500
FEWEST_TESTED = 3
"""A label with this many rows has one in the test, however rare it is."""


@attrs.frozen(kw_only=True)
class Split:
    train: tuple[Row, ...]
    validation: tuple[Row, ...]
    hidden: tuple[Row, ...]
    duplicates: int
    """Rows that were dropped because another has the same input."""
    conflicts: int
    """Inputs whose copies have different targets. The most common one is kept."""
    tested: int
    """Inputs that were dropped because the user's own test rows have them."""
    has_test: bool

    def mapped(self, change: Callable[[Sequence[Row]], tuple[Row, ...]]) -> "Split":
        train, validation, hidden = map(change, (self.train, self.validation, self.hidden))
        return attrs.evolve(self, train=train, validation=validation, hidden=hidden)

    def require_enough(self) -> None:
        rows = [*self.train, *self.validation, *(() if self.has_test else self.hidden)]
        if len(rows) < FEWEST_ROWS:
            raise ConfigError(
                f"The table has {len(rows)} different inputs, and training needs at least "
                f"{FEWEST_ROWS}. A few hundred give far better results."
            )
        if len({row.target for row in rows}) == 1:
            raise ConfigError("Every row has the same target, so there is nothing to learn.")


def split(
    rows: Sequence[Row], seed: int, test: Sequence[Row] | None = None, *, has_labels: bool = True
) -> Split:
    """No input is in two parts. With `test`, those are the hidden rows, and all of them count."""
    targets = collections.defaultdict(set)
    for row in (*rows, *(test or ())):
        targets[fold(row.input)].add(row.target)

    def key(row: Row) -> str:
        """Case and spacing count only where the target changes with them."""
        return row.input if len(targets[folded := fold(row.input)]) > 1 else folded

    copies = collections.defaultdict(list)
    for row in rows:
        copies[key(row)].append(row)
    duplicates = len(rows) - len(copies)
    tested = sum(copies.pop(key(row), None) is not None for row in test or ())
    if not copies:
        raise ConfigError("Every row is among the test rows. Give --test rows of its own.")
    by_target = collections.defaultdict(list)
    conflicts = 0
    # Sorted, so that the order of the file's rows changes nothing.
    for _, same in sorted(copies.items()):
        if len(same) > 1:
            votes = collections.Counter(row.target for row in same)
            conflicts += len(votes) > 1
            same.sort(key=lambda row: (-votes[row.target], row.target, row.input))
        by_target[same[0].target].append(same[0])

    # Each target's rows are spread evenly along one line, so any stretch of it has the table's
    # own mix. Training takes the start, where each target has its first row.
    rng, line = random.Random(seed), []
    for same in by_target.values():
        rng.shuffle(same)
        offset = rng.random()
        line += [(i and (i + offset) / len(same), rng.random(), r) for i, r in enumerate(same)]
    ordered = [row for *_, row in sorted(line, key=lambda each: each[:2])]
    size = 0 if test else min(len(ordered) // 5, MOST_HIDDEN)
    first_held = len(ordered) - size - min(len(ordered) * 3 // 20, MOST_VALIDATION)
    held = ordered[first_held:]
    rng.shuffle(held)
    absent = by_target.keys() - {row.target for row in held[:size]}
    rare = [by_target[each] for each in sorted(absent) if has_labels and not test]
    added = dict.fromkeys(same[-1] for same in rare if len(same) >= FEWEST_TESTED)
    rest = [row for row in (*held[size:], *reversed(ordered[:first_held])) if row not in added]
    validation, train = rest[: len(held) - size], rest[len(held) - size :][::-1]
    return Split(
        train=tuple(rng.sample(train, len(train))),
        validation=tuple(validation),
        hidden=tuple(test or (*held[:size], *added)),
        duplicates=duplicates,
        conflicts=conflicts,
        tested=tested,
        has_test=bool(test),
    )
