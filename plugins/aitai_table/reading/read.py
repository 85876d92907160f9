"""Reads a table, whatever program saved it."""

import collections
import contextlib
import errno
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from aitai import AitaiError, ConfigError
from aitai_table.reading import chats, delimited, files, objects
from aitai_table.reading.columns import CHAT, Columns, Record, clean, fold, limited
from aitai_table.reading.encoding import decoded
from aitai_table.reading.spelling import Speller, as_numbers

JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@attrs.frozen
class Row:
    input: str
    target: str
    cells: Sequence[str] = attrs.field(default=(), eq=False, repr=False)
    """The whole text of each input column."""


@attrs.frozen
class Table:
    columns: Columns
    rows: tuple[Row, ...]
    skipped: Mapping[str, int] = attrs.Factory(dict)
    """How many rows were left out, by reason."""
    respelled: Mapping[str, str] = attrs.Factory(dict)
    """The targets that were read as others."""

    @property
    def labels(self) -> list[str]:
        return sorted({row.target for row in self.rows})

    def spelled_as(self, other: "Table", speller: Speller) -> "Table":
        """With each target in the one spelling that it gets in the other table."""
        spell = speller(collections.Counter(row.target for row in other.rows))
        new = {label: spelled for label in self.labels if (spelled := spell(label)) != label}
        rows = (attrs.evolve(r, target=new[r.target]) if r.target in new else r for r in self.rows)
        return attrs.evolve(self, rows=tuple(rows), respelled={**self.respelled, **new})


def read_table(
    path: Path, columns: Columns, *, encoding: str | None = None, sheet: str | None = None
) -> Table:
    """The rows that have an input and a target."""
    with _naming(path):
        records = limited(_records(path, columns, encoding, sheet, files.MAX_BYTES))
        return _collect(records, columns)


def read_chats(path: Path, *, encoding: str | None = None, sheet: str | None = None) -> Table:
    """The system prompt is an input too, unless all the chats have the same."""
    with _naming(path):
        records = list(limited(_records(path, CHAT, encoding, sheet, files.MAX_BYTES)))
        rows = (chats.unfolded(dict(zip(x.header, x.cells, strict=False))) for x in records)
        systems = [objects.as_text(x.get("system"), "system", n) for n, x in enumerate(rows, 1)]
        if len({s for s, x in zip(systems, records, strict=True) if any(x.wanted)}) < 2:
            return _collect(records, CHAT)
        both = (x._replace(wanted=[s, *x.wanted]) for s, x in zip(systems, records, strict=True))
        return _collect(both, attrs.evolve(CHAT, inputs=("system", *CHAT.inputs)))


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
        if error.errno in NO_ROOM:
            raise AitaiError(
                f"There is no room for a copy of {path} in {tempfile.gettempdir()}. Free some "
                "space there, or set TMPDIR to another folder."
            ) from error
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


def _collect(records: Iterable[Record], columns: Columns) -> Table:
    rows: list[Row] = []
    skipped: collections.Counter[str] = collections.Counter()
    header = list(map(fold, columns.names))
    for wanted, _, _ in records:
        *inputs, target = map(clean, wanted)
        if not (any(inputs) and target):
            skipped["no target" if any(inputs) else "no input" if target else "empty"] += 1
        elif fold(target) == header[-1] and list(map(fold, wanted)) == header:
            skipped["repeated header"] += 1
        else:
            rows.append(Row(columns.text(inputs), target, inputs))
    if not rows:
        raise _no_rows(columns.names, skipped)
    table = Table(columns, tuple(rows), dict(skipped))
    return table.spelled_as(table, as_numbers)


def _no_rows(names: Sequence[str], skipped: Mapping[str, int]) -> ConfigError:
    if len(reasons := skipped.keys() & {"no input", "no target"}) == 1:
        empty = names[0] if "no input" in reasons else names[-1]
        return ConfigError(f"The column {empty!r} is empty in every row. Is it the right one?")
    return ConfigError(f"No row has both a {names[0]!r} and a {names[-1]!r}.")
