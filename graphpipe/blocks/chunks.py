"""Save a task's rows as *chunks*: Parquet files that each fit a later task."""

import uuid
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from graphpipe.blocks import parquet
from graphpipe.blocks.packed import EDGE_BYTES
from graphpipe.blocks.records import regrouped
from graphpipe.storage.location import Location

_LEAST_CHUNK_BYTES = 2**20


class Saved(NamedTuple):
    """One task's share of a frame."""

    frame: int
    rows: int
    files: parquet.Sums
    sizes: Counter[str]
    nulls: Counter[str]


def save(folder: Location, frame: int, most: int, batches: Iterable[pa.RecordBatch]) -> Saved:
    """A retry may get other rows, so its files have other names."""
    task, rows, sizes, nulls = uuid.uuid4().hex, 0, Counter[str](), Counter[str]()
    with parquet.noting() as files:
        for number, group in enumerate(
            regrouped(batches, most, max(most * EDGE_BYTES, _LEAST_CHUNK_BYTES))
        ):
            table = pa.Table.from_batches(group)
            parquet.write(folder / f"{frame}/{task}-{number}.parquet", table)
            rows += len(table)
            sizes.update({name: table[name].nbytes for name in table.column_names})
            nulls.update({name: table[name].null_count for name in table.column_names})
    return Saved(frame, rows, files, sizes, nulls)
