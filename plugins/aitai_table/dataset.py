"""From a table as it was read to the rows as a model sees them: spelled, split and cut."""

from collections.abc import Sequence

import attrs

from aitai_table.base_model import is_encoder
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Row, Table
from aitai_table.reading.spelling import as_labels, as_numbers
from aitai_table.saved import Saved
from aitai_table.split import Split, split
from aitai_table.wording import Answers, Wording, choose_wording

START, END, LONGEST = 750, 750, 20_000
"""In characters. A start and an end of English fit into an encoder's 512 tokens."""


@attrs.frozen
class Dataset:
    table: Table
    split: Split
    wording: Wording
    characters: int
    """Those kept of a long input's start."""
    last_characters: int

    def saved(self, model: str) -> Saved:
        """What the folder of a model that learns from these rows will say."""
        return Saved(
            base=model,
            columns=self.table.columns,
            characters=self.characters,
            last_characters=self.last_characters,
            wording=self.wording,
            is_encoder=is_encoder(model),
            is_literal=True,
        )


def prepare(
    table: Table,
    test: Table | None,
    seed: int,
    answers: Answers | None = None,
    characters: int | None = None,
) -> Dataset:
    test, wording = test and test.spelled_as(table, as_numbers), choose_wording(table, answers)
    if wording.labels:
        test = test and test.spelled_as(table, as_labels)
        table = table.spelled_as(table, as_labels)
    # Inputs are split whole, so that a cut never makes two of them one.
    parts = split(table.rows, seed, test.rows if test else None, has_labels=bool(wording.labels))
    start, end = (characters, 0) if characters else choose_cut(table.rows, table.columns)
    parts = parts.mapped(lambda rows: cut(rows, table.columns, start, end))
    return Dataset(table, parts, wording, start, end)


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
