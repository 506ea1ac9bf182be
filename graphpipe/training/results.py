"""Turn every rank's predictions or embeddings into one Delta table, under the user's ids."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from deltalake import DeltaTable, Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from graphpipe.errors import InputError
from graphpipe.reading.arrays import choose
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.world import World
from graphpipe.storage.delta_tables import log_of, opened
from graphpipe.storage.location import Location
from graphpipe.training.constraints import check_constraints
from graphpipe.training.fetch.router import RankRoute

_FILE_BYTES, _ROW_GROUPS = 2**27, 16
"""Writing a row group takes several times its size in memory."""
_WRITABLE = {
    *("appendOnly", "invariants", "checkConstraints", "changeDataFeed", "generatedColumns"),
    *("columnMapping", "deletionVectors", "v2Checkpoint", "inCommitTimestamp", "timestampNtz"),
    *("vacuumProtocolCheck", "domainMetadata", "variantType"),
}
"""The features of a table that deltalake commits to."""
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.uint8: torch.int16}


def write_results(
    run: Run,
    table: str | os.PathLike[str],
    global_ids: torch.Tensor,
    columns: Mapping[str, Any],
    *,
    node_type: str | None = None,
    mode: str = "error",
    group: Any = None,
) -> None:
    """Write `id` and the `columns`, with a row for each global id. All ranks must call it.

    A column holds numbers or strings. Each rank writes its own files, and rank 0 commits them all
    at once. `mode` says what to do if the table exists: `error`, `overwrite` or `append`.
    """
    world, name = World(group), files_of(run).types.node(node_type)
    rows = world.together(lambda: table_of(run, name, global_ids, columns))
    refuse_repeats(world, files_of(run).checked_ids(global_ids, name), "global ids", "vertex")
    write_rows(world, Location.parse(table), rows, mode)


def write_rows(world: World, folder: Location, rows: pa.Table, mode: str) -> None:
    """A collective."""
    claims = world.gather((rows.schema, len(rows)))
    schemas = [schema for schema, count in claims if count] or [claims[0][0]]
    if any(schema != schemas[0] for schema in schemas) or any(
        claim.names != schemas[0].names for claim, _ in claims
    ):
        raise InputError("The ranks' results differ in their columns' names, types or shapes.")
    rows = rows if len(rows) else schemas[0].empty_table()  # An empty list has no type.
    version = world.together(lambda: _check_target(folder, rows, mode))
    files = [
        file
        for of_rank in world.gather(world.together(lambda: _write(folder, rows)))
        for file in of_rank
    ]
    world.together(
        lambda: _commit(folder, rows.schema, files, mode, version) if world.rank == 0 else None
    )


def refuse_repeats(world: World, ids: np.ndarray, what: str, of: str) -> None:
    """Equal ids meet on one rank, so that none has to hold them all."""
    arrived = RankRoute(world, ids % world.size).delivered(ids)
    met, counts = np.unique(arrived, return_counts=True)
    found = world.gather((int((counts > 1).sum()), met[counts > 1][:5].tolist()))
    if count := sum(number for number, _ in found):
        raise InputError(
            f"{count:,} {what} are given twice, on one rank or on two, such as "
            f"{sorted(i for _, some in found for i in some)[:5]}. Give each {of} once."
        )


def table_of(run: Run, node_type: str, global_ids: Any, columns: Mapping[str, Any]) -> pa.Table:
    ids = run.user_ids(global_ids, node_type).cast(files_of(run).types.id_type(node_type))
    return with_columns({"id": ids}, columns, "global id")


def with_columns(keys: Mapping[str, pa.Array], columns: Mapping[str, Any], of: str) -> pa.Table:
    if len({name.lower() for name in (*keys, *columns)}) < len(keys) + len(columns):
        taken = " and ".join(map(repr, keys))
        raise InputError(f"Columns must differ from each other and from {taken} in more than case.")
    arrays, ids = dict(keys), next(iter(keys.values()))
    for name, given in columns.items():
        values, shape = _flat(name, given)
        if len(shape) not in (1, 2) or shape[0] != len(ids):
            raise InputError(
                f"{name} has the shape {shape}. Give a vector or a matrix with "
                f"{len(ids):,} rows, one for each {of}."
            )
        arrays[name] = pa.FixedSizeListArray.from_arrays(values, shape[1]) if shape[1:] else values
    return pa.table(arrays)


def _flat(name: str, given: Any) -> tuple[pa.Array, tuple[int, ...]]:
    """Return a column's numbers or strings end to end, and its shape."""
    try:
        if isinstance(given, pa.Array | pa.ChunkedArray) and not pa.types.is_primitive(given.type):
            return pa.chunked_array([given.cast(pa.large_string())]).combine_chunks(), (len(given),)
        if not isinstance(given, torch.Tensor):
            if (plain := np.array(given)).dtype.kind in "OUT":
                return pa.array(
                    plain.ravel().astype(object), pa.large_string(), from_pandas=True
                ), plain.shape
            given = given if isinstance(given, list | tuple) else plain
        values = torch.as_tensor(given).detach().cpu()
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers, booleans or strings: {error}") from None
    wide = values.to(_WIDER.get(values.dtype, values.dtype))
    return pa.array(wide.reshape(-1).numpy()), tuple(values.shape)


def _delta_schema(schema: pa.Schema) -> Schema:
    kinds = {f.name: pa.list_(f.type.value_type) if f.type.num_fields else f.type for f in schema}
    return Schema.from_arrow(pa.schema(kinds))


def _check_target(folder: Location, rows: pa.Table, mode: str) -> int | None:
    """Return the version of the table that was checked, if there is one."""
    choose(mode, ["error", "overwrite", "append"], "mode")
    if not (folder / "_delta_log").names():
        if [name for name in folder.names() if not name.startswith(("part-", "_delta_log"))]:
            raise InputError(
                f"{folder} holds other files. Choose an empty folder or a Delta table."
            )
        with log_of(folder):  # It refuses a name that no commit could reach.
            return None
    if mode == "error":
        raise InputError(f"{folder} exists. Pass mode='overwrite' or mode='append'.")
    with opened(folder, to_write=True) as held:
        metadata, schema, version = held.metadata(), held.schema(), held.version()
        protocol = held.protocol()
    legacy = ["identityColumns"] * (protocol.min_writer_version == 6)
    if beyond := sorted({*(protocol.writer_features or legacy)} - _WRITABLE):
        raise InputError(
            f"{folder} has the feature {beyond[0]}, which only Spark can write. Write to a new "
            "table, and insert from there."
        )
    properties = metadata.configuration
    if metadata.partition_columns or properties.get("delta.columnMapping.mode", "none") != "none":
        raise InputError(f"{folder} is partitioned or maps its columns. Choose another table.")
    if mode == "append" and schema != _delta_schema(rows.schema):
        raise InputError(f"{folder} has other columns. Pass mode='overwrite' to replace them.")
    if mode == "overwrite" and properties.get("delta.appendOnly", "").lower() == "true":
        raise InputError(f"{folder} may only be appended to. Pass mode='append'.")
    check_constraints(folder, properties, schema, rows)
    return version


def _write(folder: Location, rows: pa.Table) -> list[tuple[str, int, int]]:
    """Return each file's name, size and rows."""
    step, files = max(1, len(rows) * _FILE_BYTES // max(rows.nbytes, 1)), []
    for start in range(0, len(rows), step):
        name, piece = f"part-{uuid.uuid4()}.parquet", rows.slice(start, step)
        with (folder / name).create() as stream:
            pq.write_table(piece, stream, step // _ROW_GROUPS + 1, store_schema=False)
            files.append((name, stream.tell(), len(piece)))
    return files


def _commit(
    folder: Location,
    schema: pa.Schema,
    files: list[tuple[str, int, int]],
    mode: Any,
    version: int | None,
) -> None:
    """Starting from the `version` that was checked, a constraint added since is a conflict."""
    now = int(time.time() * 1000)
    actions: list[Any] = [
        AddAction(name, size, {}, now, True, json.dumps({"numRecords": count}))
        for name, size, count in files
    ]
    with log_of(folder) as (uri, options), (folder / "_delta_log").syncing_new_files():
        if version is None:
            create_table_with_add_actions(
                uri, _delta_schema(schema), actions, "error", storage_options=options
            )
        else:
            held = DeltaTable(uri, version, storage_options=options)
            held.create_write_transaction(actions, mode, _delta_schema(schema))
