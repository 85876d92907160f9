"""`aitai train` and `aitai predict`: a small model for the user's own table."""

from collections.abc import Sequence
from pathlib import Path

import click

from aitai import hookimpl
from aitai_table.card import base_model_line, export_model
from aitai_table.model import Prediction, TableModel, load_model
from aitai_table.output import is_stream, open_output
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_table
from aitai_table.saved import is_model

__all__ = [
    "Prediction",
    "TableModel",
    "base_model_line",
    "export_model",
    "is_model",
    "is_stream",
    "load_model",
    "open_output",
    "read_examples",
]


def read_examples(
    path: Path,
    inputs: Sequence[str],
    target: str,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
) -> list[tuple[str, str]]:
    """The text and the target of each row that has both, as `aitai train` reads them."""
    table = read_table(path, Columns(tuple(inputs), target), encoding=encoding, sheet=sheet)
    return [(row.input, row.target) for row in table.rows]


@hookimpl
def aitai_commands() -> list[click.Command]:
    from aitai_table.command import train
    from aitai_table.predict_command import predict

    return [train, predict]
