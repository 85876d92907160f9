"""`aitai predict`."""

import io
import itertools
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from aitai import ConfigError, cli
from aitai_table import display, writing
from aitai_table.model import TableModel, load_model
from aitai_table.options import PATH, encoding_option, sheet_option
from aitai_table.reading.columns import Columns, Record
from aitai_table.reading.read import stream_table
from aitai_table.saved import read_saved


@click.command()
@click.argument("model", type=PATH)
@click.argument("data", type=PATH, required=False)
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="COL",
    help="The column of texts. Repeat it for several.  [default: as in training]",
)
@click.option("--out", type=PATH, help="File to write the table to.  [default: standard output]")
@encoding_option
@sheet_option
@cli.json_option
def predict(
    model: Path,
    data: Path | None,
    inputs: tuple[str, ...],
    out: Path | None,
    encoding: str | None,
    sheet: str | None,
    as_json: bool,
) -> None:
    """Add the columns prediction and confidence to a table, by a model that aitai trained.

    Without DATA, each line of standard input is a row, with a tab between several inputs.
    The name of --out picks its format: .csv, .tsv, .jsonl, .json, .parquet or .xlsx.
    """
    trained = read_saved(model).columns.inputs
    if len(columns := inputs or trained) != len(trained):
        raise ConfigError(
            f"The model reads {', '.join(trained)}. Give one --input for each, in that order."
        )
    if data and data != Path("-"):
        records = stream_table(data, Columns(columns), encoding=encoding, sheet=sheet)
    else:
        lines = _standard_input(encoding or "utf-8-sig")
        rows = (_cells(line, len(columns)) for line in lines)
        if not out:
            _answer_lines(load_model(model), rows, as_json)
            return
        records = (Record(cells, columns, cells) for cells in rows)
    form = writing.form_of(out, data, model) if out else ".jsonl" if as_json else ".csv"
    # The whole table is read first, so that a fault in its last row does not waste an hour.
    with (
        writing.spooled(records, form) as table,
        writing.opened(out) as file,
        display.Progress() as progress,
    ):
        loaded = load_model(model)

        def labelled() -> Iterable[writing.Labelled]:
            ahead, behind = itertools.tee(table.records())
            predictions = loaded.predict(each.wanted for each in ahead)
            for number, pair in enumerate(zip(behind, predictions, strict=True), 1):
                progress.status = f"{number:,} of {table.rows:,} rows"
                yield pair

        writing.write(file, form, table, labelled())
    if out and as_json:
        cli.print_json({"rows": table.rows, "out": out})
    elif out:
        cli.echo(f"Wrote {display.count(table.rows, 'row')} to {out}.", err=True)


def _standard_input(encoding: str) -> Iterator[str]:
    try:
        yield from io.TextIOWrapper(sys.stdin.buffer, encoding, newline="\n")
    except (LookupError, UnicodeError) as error:
        raise ConfigError(
            f"Standard input cannot be read as {encoding} ({error}). Name its --encoding."
        ) from None


def _cells(line: str, count: int) -> list[str]:
    return [*line.rstrip("\r\n").split("\t", count - 1), *[""] * count][:count]


def _answer_lines(model: TableModel, rows: Iterable[list[str]], as_json: bool) -> None:
    # Someone who types wants each answer at once.
    for batch in ([row] for row in rows) if sys.stdin.isatty() else [rows]:
        for said in map(writing.rounded, model.predict(batch)):
            confidence = "" if said.confidence is None else said.confidence
            text = re.sub(r"[\0-\x1f\x7f-\x9f]", " ", said.prediction.replace("\n", r"\n"))
            click.echo(json.dumps(said._asdict()) if as_json else f"{text}\t{confidence}")
