"""Write a run's rows of a small table without Spark, whose Delta takes seconds to open one."""

import contextlib
import os
from collections.abc import Iterator

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from graphpipe.format.layout import has_commit
from graphpipe.format.names import checked_run_id
from graphpipe.storage.delta_tables import opened, snapshot
from graphpipe.storage.location import Location

_MOST_BYTES = 2**26
_PLAIN_WRITER = 2
"""The protocol of the tables as we make them. A platform may have added features."""


def replace_small(table: Location, run_id: str, rows: pa.Table | str) -> bool:
    """Replace the run's rows in one commit, or return False where that is left to Spark.

    `rows` may be the id of a run whose rows to repeat.
    """
    with _opened(table, [] if isinstance(rows, str) else rows.column_names) as held:
        if not held:
            return False
        if isinstance(rows, str):
            old = snapshot(table).where(run_id=rows)
            if sum(file.location.size() or 0 for file in old.files) > _MOST_BYTES:
                return False
            batches = (batch for file in old.files for batch in file.batches(old.schema))
            rows = pa.concat_tables([old.schema.empty_table(), *batches]).drop_columns("run_id")
        rows = _fitted(rows.append_column("run_id", pa.repeat(run_id, len(rows))), held)
        write_deltalake(
            held, rows, mode="overwrite", predicate=f"run_id = '{checked_run_id(run_id)}'"
        )
    return True


def append_small(table: Location, rows: pa.Table) -> bool:
    """The same, to add rows."""
    with _opened(table, rows.column_names) as held:
        if held:
            write_deltalake(held, _fitted(rows, held), mode="append")
    return held is not None


@contextlib.contextmanager
def _opened(table: Location, columns: list[str]) -> Iterator[DeltaTable | None]:
    """Spark makes tables, adds columns, and writes to stores and where deltalake misreads a %."""
    if not (table.is_local and has_commit(table)) or "%" in os.path.realpath(table.path):
        yield None
        return
    with opened(table, to_write=True) as held, table.syncing_new_files():
        has_columns = set(columns) <= {column.name for column in held.schema().fields}
        yield held if has_columns and held.protocol().min_writer_version <= _PLAIN_WRITER else None


def _fitted(rows: pa.Table, held: DeltaTable) -> pa.Table:
    """Columns that the rows lack are null."""
    empty = pa.schema(held.schema().to_arrow()).empty_table()
    return pa.concat_tables([empty, rows], promote_options="permissive")
