"""Write a run's rows of a small table without Spark, whose Delta takes seconds to open one."""

import contextlib
import json
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.transaction import AddAction

from graphpipe.format.layout import has_commit, rows_folder
from graphpipe.storage.delta_tables import LOG, opened, snapshot
from graphpipe.storage.location import Location

_MOST_BYTES = 2**26
_PLAIN_WRITER = 2
"""The protocol of the tables as we make them. A platform may have added features."""


def replace_small(table: Location, run_id: str, rows: pa.Table | str) -> bool:
    """Replace the run's rows in one commit, or return False where that is left to Spark.

    `rows` may be the id of a run whose rows to repeat.
    """
    with _opened(table, [] if isinstance(rows, str) else rows.column_names) as held:
        old = snapshot(table).where(run_id=rows).files if held and isinstance(rows, str) else []
        files = [file.location for file in old]
        if not held or sum(file.size() or 0 for file in files) > _MOST_BYTES:
            return False
        actions = (
            [] if isinstance(rows, str) else [_add(table, run_id, rows.schema, rows.to_batches())]
        )
        for file in files:
            with pq.ParquetFile(file.path) as read:
                schema = pa.schema(
                    [column for column in read.schema_arrow if column.name != "run_id"]
                )
                actions.append(_add(table, run_id, schema, read.iter_batches(columns=schema.names)))
        of_run = [("run_id", "=", run_id)]
        held.create_write_transaction(actions, "overwrite", held.schema(), ["run_id"], of_run)
    return True


def append_small(table: Location, rows: pa.Table) -> bool:
    """The same, to add rows to a table that is not partitioned."""
    with _opened(table, rows.column_names) as held:
        if held:
            actions = [_add(table, None, rows.schema, rows.to_batches())]
            held.create_write_transaction(actions, "append", held.schema())
    return held is not None


@contextlib.contextmanager
def _opened(table: Location, columns: list[str]) -> Iterator[DeltaTable | None]:
    """Spark makes tables, adds columns to them, and writes to remote stores."""
    if not (table.is_local and has_commit(table)):
        yield None
        return
    with opened(table, to_write=True) as held, (table / LOG).syncing_new_files():
        has_columns = set(columns) <= {column.name for column in held.schema().fields}
        yield held if has_columns and held.protocol().min_writer_version <= _PLAIN_WRITER else None


def _add(
    table: Location, run_id: str | None, schema: pa.Schema, rows: Iterable[pa.RecordBatch]
) -> Any:
    """Write a file, in the run's partition if there is a `run_id`."""
    folder, count = rows_folder(table, run_id) if run_id else table, 0
    file = folder / f"part-00000-{uuid.uuid4()}.c000.snappy.parquet"
    with file.create() as stream, pq.ParquetWriter(stream, schema, store_schema=False) as writer:
        for batch in rows:
            writer.write_batch(batch)
            count += len(batch)
    path, keys = file.path.removeprefix(f"{table.path}/"), {"run_id": run_id} if run_id else {}
    stats, now = json.dumps({"numRecords": count}), int(time.time() * 1000)
    return AddAction(path, file.size() or 0, keys, now, True, stats)
