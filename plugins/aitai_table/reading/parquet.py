"""Parquet files."""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aitai import ConfigError
from aitai_table.reading import chats, objects
from aitai_table.reading.columns import Columns, Record

BATCH_ROWS = 1024


class Header(tuple[str, ...]):
    """The columns' names. Their types are kept for writing them again."""

    schema: Any


def records(file: IO[bytes], columns: Columns) -> Iterator[Record]:
    try:
        table = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        names = table.schema_arrow.names
        if any(x.name in chats.KEYS and pa.types.is_nested(x.type) for x in table.schema_arrow):
            yield from _chats(table, columns)
            return
        if not (places := columns.find(names)):
            raise columns.missing([names])
        wanted, first = [names[each] for each in places], 1
        # Training needs no other column, and one may hold images.
        for batch in table.iter_batches(BATCH_ROWS, columns=wanted if columns.target else None):
            header = Header(batch.schema.names)
            header.schema = batch.schema
            texts = zip(*(_texts(batch[name], name, first) for name in wanted), strict=True)
            cells = zip(*(each.to_pylist() for each in batch.columns), strict=True)
            yield from (Record(a, header, b) for a, b in zip(texts, cells, strict=True))
            first += len(batch)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ConfigError(f"This is not a readable Parquet file ({cause}).") from error


def _chats(table: Any, columns: Columns) -> Iterator[Record]:
    search, header = objects.Search(columns), Header(table.schema_arrow.names)
    header.schema = table.schema_arrow
    rows = (row for batch in table.iter_batches(BATCH_ROWS) for row in batch.to_pylist())
    for number, row in enumerate(rows, 1):
        if number == 1:
            # It raises the error for a column that is absent.
            search.rows([[row]])
        yield Record(search.wanted(row, number), header, list(row.values()))


def _texts(column: Any, name: str, first: int) -> list[str]:
    if pa.types.is_nested(column.type):
        return [objects.as_text(each, name, n) for n, each in enumerate(column.to_pylist(), first)]
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return [each or "" for each in column.cast(pa.large_string()).to_pylist()]
