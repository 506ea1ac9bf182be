"""Reach a Delta table through the `deltalake` package, which needs no Spark.

The package says which files and rows make up a version. Those are then read through `Location`,
with its retries, and so that ranks can share a table out by its files.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from graphpipe.errors import InputError
from graphpipe.storage.location import Location
from graphpipe.storage.retries import retried

LOG = "_delta_log"
_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_OF_THE_NETWORK = re.compile(r"Generic \w+ error|Error performing")


@contextlib.contextmanager
def log_of(table: Location) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the URI and the options with which to read a table's log and commit to it.

    `deltalake` decodes a path once too often, and so takes `a%41` for `aA`. Such a table is
    reached through links.
    """
    if not is_misread(table):
        uri, options = retried(table.store.for_deltalake, table.path)
        yield uri, {"allow_unsafe_rename": "true"} if table.is_volume else options  # No links.
    elif table.is_local:
        os.makedirs((table / LOG).path, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            for name in table.names():
                os.symlink((table / name).path, os.path.join(folder, name))
            yield folder, {}
    else:
        raise InputError(f"deltalake cannot write to {table}. Choose a name without % # or ?.")


def is_misread(table: Location) -> bool:
    path = os.path.realpath(table.path) if table.is_local else table.path
    return bool(_ESCAPE.search(path) or (table.root and re.search("[#?]", path)))


@contextlib.contextmanager
def _copy_of_log(table: Location) -> Iterator[tuple[str, dict[str, str]]]:
    with tempfile.TemporaryDirectory() as folder:
        for path in table.files():
            if path.startswith(LOG) or "deletion_vector_" in path:
                with (Location.parse(folder) / path).create(durable=False) as copy:
                    copy.writelines((table / path).pieces())
        yield folder, {}


def raise_if_passing(error: DeltaError) -> None:
    """Have `retried` take up a fault of the network."""
    if _OF_THE_NETWORK.search(str(error)):
        raise OSError(str(error)) from None


@contextlib.contextmanager
def opened(
    table: Location, version: int | None = None, *, to_write: bool = False
) -> Iterator[DeltaTable]:
    def load() -> DeltaTable:
        try:
            return DeltaTable(uri, version, options)
        except DeltaError as error:
            raise_if_passing(error)
            raise

    is_copied = is_misread(table) and not (table.is_local or to_write)
    with (_copy_of_log if is_copied else log_of)(table) as (uri, options):
        try:
            yield retried(load)
        except DeltaError as error:
            which = "" if version is None else f"version {version} of "
            raise InputError(f"deltalake cannot use {which}{table}: {error}") from None


class DataFile(NamedTuple):
    location: Location
    partition: dict[str, Any]
    names: dict[str, str]
    """What the file calls each of the table's columns."""
    kept: np.ndarray
    """What its deletion vector says of its first rows. The others are all kept."""

    def batches(self, schema: pa.Schema, rows: int = 2**16) -> Iterator[pa.Table]:
        """Read some of the table's columns. One that the file lacks is null."""
        with self.location.open() as stream:
            file, start = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us"), 0
            stored = {n: self.names.get(n) for n in schema.names if n not in self.partition}
            stored = {n: name for n, name in stored.items() if name in file.schema_arrow.names}
            for batch in file.iter_batches(rows, columns=[*stored.values()], use_threads=False):
                columns = [
                    batch[stored[name]].cast(kind)
                    if name in stored
                    else pa.repeat(pa.scalar(self.partition.get(name), kind), len(batch))
                    for name, kind in zip(schema.names, schema.types, strict=True)
                ]
                found, kept = pa.table(columns, schema.names), self.kept[start:][: len(batch)]
                rest = np.ones(len(batch) - len(kept), bool)
                yield found if kept.all() else found.filter(np.append(kept, rest))
                start += len(batch)


class Snapshot(NamedTuple):
    schema: pa.Schema
    files: list[DataFile]

    def where(self, **partition: Any) -> "Snapshot":
        chosen = [file for file in self.files if partition.items() <= file.partition.items()]
        return Snapshot(self.schema, chosen)

    def rows(self) -> list[dict[str, Any]]:
        """For a small table."""
        batches = (batch for file in self.files for batch in file.batches(self.schema))
        return [row for batch in batches for row in batch.to_pylist()]


def snapshot(table: Location, version: int | None = None) -> Snapshot:
    with opened(table, version) as held:
        fields, actions = held.schema().fields, pa.table(held.get_add_actions())
        vectors: dict[str, np.ndarray] = {}
        if "deletionVectors" in (held.protocol().reader_features or ()):
            for batch in pa.table(held.deletion_vectors()).to_batches():
                for path, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
                    name = unquote(path.as_py().rpartition("/")[2])
                    vectors[name] = kept.values.to_numpy(zero_copy_only=False)
        schema = pa.schema(held.schema().to_arrow())
    names = {f.name: f.metadata.get("delta.columnMapping.physicalName", f.name) for f in fields}
    files = []
    for add in actions.select([*{"path", "partition"} & {*actions.column_names}]).to_pylist():
        file = table / unquote(add["path"])
        kept = vectors.get(file.name, np.ones(0, bool))
        files.append(DataFile(file, add.get("partition") or {}, names, kept))
    return Snapshot(schema, files)


def removed_files(table: Location) -> list[Location]:
    """List the files that commits have taken out of the table."""
    with opened(table) as held:
        paths = held.vacuum(0, dry_run=True, enforce_retention_duration=False)
    return [table / unquote(path) for path in paths]
