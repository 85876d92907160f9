"""Splits a table into training, validation and hidden rows."""

import collections
import random
from collections.abc import Sequence

import attrs

from aitai import ConfigError
from aitai_table.reading.columns import fold
from aitai_table.reading.read import Row

FEWEST_ROWS = 10
MOST_VALIDATION, MOST_HIDDEN = 300, 500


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

    def require_enough(self) -> None:
        rows = [*self.train, *self.validation, *(() if self.has_test else self.hidden)]
        if len(rows) < FEWEST_ROWS:
            raise ConfigError(
                f"The table has {len(rows)} different inputs, and training needs at least "
                f"{FEWEST_ROWS}. A few hundred give far better results."
            )
        if len({row.target for row in rows}) == 1:
            raise ConfigError("Every row has the same target, so there is nothing to learn.")


def split(rows: Sequence[Row], seed: int, test: Sequence[Row] | None = None) -> Split:
    """No input is in two parts. With `test`, those are the hidden rows, and all of them count."""
    copies = collections.defaultdict(list)
    for row in rows:
        copies[fold(row.input)].append(row)
    duplicates = len(rows) - len(copies)
    tested = sum(copies.pop(fold(row.input), None) is not None for row in test or ())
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
    hidden = 0 if test else min(len(ordered) // 5, MOST_HIDDEN)
    first_held = len(ordered) - hidden - min(len(ordered) * 3 // 20, MOST_VALIDATION)
    held = ordered[first_held:]
    rng.shuffle(held)
    return Split(
        train=tuple(rng.sample(ordered[:first_held], first_held)),
        validation=tuple(held[hidden:]),
        hidden=tuple(test or held[:hidden]),
        duplicates=duplicates,
        conflicts=conflicts,
        tested=tested,
        has_test=bool(test),
    )
