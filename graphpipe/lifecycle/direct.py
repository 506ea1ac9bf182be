"""Add a run's rows to a table without Spark, whose Delta takes seconds to open and write one.

Tasks or the driver write the files, and `deltalake` commits them.
"""

import json
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import Schema
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from graphpipe.format.layout import has_commit, rows_folder
from graphpipe.lifecycle.delta import FOR_ANY_READER
from graphpipe.storage.delta_tables import LOG, is_misread, log_of, opened, raise_if_passing
from graphpipe.storage.location import Location
from graphpipe.storage.retries import retried

RUN_ID = "run_id"
_PLAIN_WRITER = 2
"""The protocol of the tables as we make them. A platform may have added features."""


class Added(NamedTuple):
    path: str
    size: int
    rows: int


def takes(table: Location, schema: pa.Schema) -> bool:
    """Otherwise it takes Spark: to add a column, or for a feature of the table or the store."""
    if table.is_volume or is_misread(table) or not table.store.commits_as_spark:
        return False
    if not has_commit(table):
        return True
    with opened(table, to_write=True) as held:
        has_columns = set(schema.names) <= {column.name for column in held.schema().fields}
        return has_columns and held.protocol().min_writer_version <= _PLAIN_WRITER


def add_rows(table: Location, run_id: str, rows: pa.Table) -> bool:
    """Write and commit rows that the driver holds, or return False where that takes Spark."""
    if not takes(table, rows.schema):
        return False
    addition = Addition.to(table, run_id, rows.schema)
    addition.commit([addition.write(0, rows)])
    return True


class Addition(NamedTuple):
    """A run's new rows. If their `schema` has `run_id`, the table is not partitioned by it."""

    table: Location
    run_id: str
    schema: pa.Schema
    token: str

    @classmethod
    def to(cls, table: Location, run_id: str, schema: pa.Schema) -> "Addition":
        return cls(table, run_id, schema, str(uuid.uuid4()))

    @property
    def _partition(self) -> dict[str, str]:
        return {} if RUN_ID in self.schema.names else {RUN_ID: self.run_id}

    def write(self, number: int, rows: pa.Table) -> Added:
        """A task that runs twice writes one file twice. It is named as Spark would name it."""
        folder = rows_folder(self.table, self.run_id) if self._partition else self.table
        file = folder / f"part-{number:05}-{self.token}.c000.snappy.parquet"
        with file.create() as stream:
            pq.write_table(rows.cast(self.schema), stream, use_dictionary=False, store_schema=False)
            size = stream.tell()
        return Added(file.path.removeprefix(f"{self.table.path}/"), size, len(rows))

    def commit(self, files: Sequence[Added]) -> None:
        """The files replace those of the run's partition. Doing it twice leaves them there once."""
        with (self.table / LOG).syncing_new_files():
            retried(self._commit, files)

    def _commit(self, files: Sequence[Added]) -> None:
        now, partition, is_new = (
            int(time.time() * 1000),
            self._partition,
            not has_commit(self.table),
        )
        actions: list[Any] = [
            AddAction(path, size, partition, now, True, json.dumps({"numRecords": rows}))
            for path, size, rows in files
        ]
        if is_new:
            return self._create(actions)
        with opened(self.table, to_write=True) as held:
            listed = pa.table(held.get_add_actions()).to_pylist() if partition else []
            actions += [
                RemoveAction(unquote(old["path"]), True, now, old["size_bytes"], {**partition})
                for old in listed
                if old["partition"] == partition and self.token not in old["path"]
            ]
            try:
                held.create_write_transaction(actions, "append", held.schema(), [*partition])
            except CommitFailedError as error:  # A writer that takes no turn can conflict.
                raise OSError(str(error)) from None
            except DeltaError as error:
                raise_if_passing(error)
                raise

    def _create(self, actions: list[Any]) -> None:
        by = [pa.field(name, pa.string()) for name in self._partition]
        with log_of(self.table) as (uri, options):
            try:
                create_table_with_add_actions(
                    uri,
                    Schema.from_arrow(pa.schema([*by, *self.schema])),
                    actions,
                    partition_by=[*self._partition],
                    configuration=FOR_ANY_READER,
                    storage_options=options,
                )
            except DeltaError as error:  # The next try sees a table that was made meanwhile.
                raise OSError(str(error)) from None
