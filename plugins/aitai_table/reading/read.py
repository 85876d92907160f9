"""Reads a table, whatever program saved it."""

import collections
import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import structlog

from aitai import ConfigError
from aitai_table.reading import delimited, files, objects
from aitai_table.reading.columns import Columns, Record, clean, fold, limited
from aitai_table.reading.encoding import decoded

log = structlog.get_logger()

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}


@attrs.frozen
class Row:
    input: str
    target: str


@attrs.frozen
class Table:
    columns: Columns
    rows: tuple[Row, ...]
    skipped: Mapping[str, int] = attrs.Factory(dict)
    """How many rows were left out, by reason."""
    cut: int = 0
    """How many had an input that was too long."""

    @property
    def labels(self) -> list[str]:
        return sorted({row.target for row in self.rows})


def read_table(
    path: Path,
    columns: Columns,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    characters: int | None = None,
) -> Table:
    """The rows that have an input and a target. Each input is cut to `characters`."""
    with _naming(path):
        records = _records(path, columns, encoding, sheet, files.MAX_BYTES)
        return _collect(limited(records), columns, characters)


def stream_table(
    path: Path, columns: Columns, *, encoding: str | None = None, sheet: str | None = None
) -> Iterator[Record]:
    """Every row, whole, and few at a time."""
    with _naming(path):
        yield from _records(path, columns, encoding, sheet, files.MAX_STREAMED_BYTES)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from error


def _records(
    path: Path, columns: Columns, encoding: str | None, sheet: str | None, limit: int
) -> Iterator[Record]:
    # openpyxl and pyarrow are slow to import.
    with files.opened(path, limit) as file:
        if files.start(file).startswith(files.ZIP):
            from aitai_table.reading import workbook

            yield from workbook.records(file, columns, sheet)
        elif sheet:
            raise ConfigError("Only a workbook has sheets. Leave out --sheet.")
        elif files.start(file).startswith(files.PARQUET):
            from aitai_table.reading import parquet

            yield from parquet.records(file, columns)
        else:
            with decoded(file, encoding) as text:
                looks_like_json = re.match(r'\s*(\[\s*)?\{\s*"', text.read(2**16))
                is_json = looks_like_json or path.suffix.lower() in JSON_SUFFIXES
                text.seek(0)
                yield from (objects if is_json else delimited).records(text, columns)


def _collect(records: Iterable[Record], columns: Columns, characters: int | None) -> Table:
    rows: list[Row] = []
    skipped: collections.Counter[str] = collections.Counter()
    header, cut = list(map(fold, columns.names)), 0
    for wanted, _, _ in records:
        *inputs, target = map(clean, wanted)
        if not (any(inputs) and target):
            skipped["no target" if any(inputs) else "no input" if target else "empty"] += 1
        elif fold(target) == header[-1] and list(map(fold, wanted)) == header:
            skipped["repeated header"] += 1
        else:
            rows.append(Row(columns.text(inputs, characters), target))
            cut += characters is not None and max(map(len, inputs)) > characters
    if not rows:
        raise _no_rows(columns.names, skipped)
    return Table(columns, _join_whole_numbers(rows), dict(skipped), cut)


def _no_rows(names: Sequence[str], skipped: Mapping[str, int]) -> ConfigError:
    if len(reasons := skipped.keys() & {"no input", "no target"}) == 1:
        empty = names[0] if "no input" in reasons else names[-1]
        return ConfigError(f"The column {empty!r} is empty in every row. Is it the right one?")
    return ConfigError(f"No row has both a {names[0]!r} and a {names[-1]!r}.")


def match_numbers(test: Table, train: Table) -> Table:
    """The test table, with each whole number spelled as the training table spells it."""

    def plain(target: str) -> str:
        return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", target)

    spelled = {plain(label): label for label in train.labels}
    known = {label: label for label in train.labels}
    rows = (
        Row(row.input, known.get(row.target) or spelled.get(plain(row.target), row.target))
        for row in test.rows
    )
    return attrs.evolve(test, rows=tuple(rows))


def _join_whole_numbers(rows: list[Row]) -> tuple[Row, ...]:
    """pandas writes 1 as 1.0 once a column has a gap, so joined files have both spellings."""
    targets = {row.target for row in rows}
    decimals = (re.fullmatch(r"(-?[0-9]+)\.0+", each) for each in sorted(targets))
    whole = {each[0]: each[1] for each in decimals if each and each[1] in targets}
    if whole:
        decimal, number = next(iter(whole.items()))
        log.warning(f"targets such as {decimal} and {number} are read as the same number")
    return tuple(Row(r.input, whole[r.target]) if r.target in whole else r for r in rows)
