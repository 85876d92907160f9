"""How much of a long input the model reads."""

from collections.abc import Sequence

import attrs

from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Row

START, END, LONGEST = 750, 750, 20_000
"""In characters. A start and an end of English fit into an encoder's 512 tokens."""


def choose_cut(rows: Sequence[Row], columns: Columns) -> tuple[int, int]:
    """The characters to keep of an input's start, and of its end.

    The start grows for as long as inputs with different targets would look the same.
    """
    long = {row.input: row for row in rows if max(map(len, row.cells)) > START + END}
    start = START
    while start < LONGEST and _confuses(cut(list(long.values()), columns, start, END)):
        start = min(2 * start + END, LONGEST)
    return start, END


def _confuses(rows: Sequence[Row]) -> bool:
    return len(set(rows)) > len({row.input for row in rows})


def cut(rows: Sequence[Row], columns: Columns, start: int, end: int) -> tuple[Row, ...]:
    """The rows as the model reads them."""
    return tuple(
        attrs.evolve(row, input=columns.text(row.cells, start, end))
        if len(row.input) > start + end
        else row
        for row in rows
    )
