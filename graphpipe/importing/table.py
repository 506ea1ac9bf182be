"""Write an import's rows to a Delta table, in one commit."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from deltalake import write_deltalake

from graphpipe.errors import GraphpipeError, InputError, StorageError
from graphpipe.format.layout import has_commit
from graphpipe.lifecycle.turns import check_is_table_or_new, one_writer, tidied
from graphpipe.storage.delta_tables import LOG, is_misread, log_of, opened
from graphpipe.storage.location import Location


class Rows(NamedTuple):
    schema: pa.Schema
    batches: Callable[[], Iterator[pa.RecordBatch]]
    notes: list[str]


def columns_to_fit(table: Location, mode: str) -> pa.Schema:
    """Refuse a place that cannot take the rows. Only an append has columns to fit."""
    if is_misread(table):
        raise InputError(f"deltalake cannot write to {table}. Choose a name without % # or ?.")
    if not has_commit(table):
        check_is_table_or_new(table)
    elif mode == "error":
        raise InputError(f"{table} exists. Pass --mode overwrite or --mode append.")
    elif mode == "append":
        with opened(table, to_write=True) as held:
            return pa.schema(
                [(f.name.lower(), f.type) for f in pa.schema(held.schema().to_arrow())]
            )
    return pa.schema([])


def _fitted(batch: pa.RecordBatch, held: pa.Schema) -> Iterator[pa.Array]:
    """A column may be missing or narrower, but no value may change."""
    if extra := [name for name in batch.schema.names if name not in held.names]:
        raise InputError(f"The table has no column {extra[0]}. Its columns are {held.names}.")
    for name, kind in zip(held.names, held.types, strict=True):
        if name not in batch.schema.names or batch[name].null_count == len(batch):
            yield pa.nulls(len(batch), kind)
            continue
        families = {
            re.sub(r"u?int\d+|double|float|\W.*", "", str(t)) for t in (kind, batch[name].type)
        }
        try:
            if len(families) > 1 and families != {"date32", "timestamp"}:
                raise pa.ArrowInvalid
            yield batch[name].cast(kind)
        except pa.ArrowException:
            raise InputError(
                f"{name} is {kind} in the table, and {batch[name].type} in the file. Fix it, "
                "or import all files at once with --mode overwrite."
            ) from None


def write_table(table: Location, rows: Rows, held: pa.Schema, mode: Any) -> None:
    faults: list[Exception] = []

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for batch in rows.batches():
                yield pa.record_batch(list(_fitted(batch, held)), held.names) if held else batch
        except GraphpipeError as error:  # deltalake would keep only its text.
            faults.append(error)
            raise

    reader = pa.RecordBatchReader.from_batches(held or rows.schema, batches())
    replaced: Any = "overwrite" if mode == "overwrite" else None
    try:
        with tidied(table), one_writer(table), table.syncing_new_files():
            if table.is_local:  # It marks what a failed import leaves as ours.
                os.makedirs((table / LOG).path, exist_ok=True)
            with log_of(table) as (uri, keys):
                write_deltalake(uri, reader, mode=mode, schema_mode=replaced, storage_options=keys)
    except GraphpipeError:
        raise
    except Exception as error:  # deltalake raises plain ones too.
        is_outage = isinstance(error, OSError) or "Generic" in str(error)
        refusal = (StorageError if is_outage else InputError)(f"Cannot write {table}: {error}")
        raise (faults[0] if faults else refusal) from None
