"""Turn every rank's predictions or embeddings into one Delta table, under the user's ids."""

import json
import os
import time
import uuid
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from deltalake import DeltaTable, Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from graphpipe.errors import InputError
from graphpipe.reading.arrays import choose
from graphpipe.reading.run import Run
from graphpipe.storage import Location
from graphpipe.training.world import World

_FILE_BYTES = 2**27
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.uint8: torch.int16}


def write_results(
    run: Run,
    table: str | os.PathLike[str],
    global_ids: torch.Tensor,
    columns: Mapping[str, torch.Tensor],
    *,
    node_type: str | None = None,
    mode: str = "error",
    group: Any = None,
) -> None:
    """Write `id` and the `columns`, with a row for each global id. All ranks must call it.

    Each rank writes its own files, and rank 0 commits them all at once. `mode` says what to do
    if the table exists: `error`, `overwrite` or `append`.
    """
    world, folder = World(group), Location.parse(table)
    rows = world.together(lambda: _table(run, run._types.node(node_type), global_ids, columns))
    if any(schema != rows.schema for schema in world.gather(rows.schema)):
        raise InputError("The ranks' results differ in their columns' names, types or shapes.")
    exists = world.together(lambda: _check_target(folder, rows.schema, mode))
    files = [
        file for own in world.gather(world.together(lambda: _write(folder, rows))) for file in own
    ]
    world.together(
        lambda: _commit(folder, rows.schema, files, mode, exists) if world.rank == 0 else None
    )


def _table(
    run: Run, node_type: str, global_ids: torch.Tensor, columns: Mapping[str, torch.Tensor]
) -> pa.Table:
    ids = run.user_ids(global_ids, node_type)
    if len(ids.unique()) < len(ids):
        raise InputError("A global id is given twice. Give each vertex one row.")
    if len({"id", *(name.lower() for name in columns)}) <= len(columns):
        raise InputError("Columns must differ from each other and from 'id' in more than case.")
    arrays = {"id": ids}
    for name, given in columns.items():
        values = torch.as_tensor(given).detach().cpu()
        if values.ndim not in (1, 2) or len(values) != len(ids):
            raise InputError(
                f"{name} has the shape {tuple(values.shape)}. Give a vector or a matrix with "
                f"{len(ids):,} rows, one for each global id."
            )
        arrays[name] = pa.array(
            values.to(_WIDER.get(values.dtype, values.dtype)).reshape(-1).numpy()
        )
        if values.ndim == 2:
            arrays[name] = pa.FixedSizeListArray.from_arrays(arrays[name], values.shape[1])
    return pa.table(arrays)


def _delta_schema(schema: pa.Schema) -> Schema:
    kinds = {f.name: pa.list_(f.type.value_type) if f.type.num_fields else f.type for f in schema}
    return Schema.from_arrow(pa.schema(kinds))


def _check_target(folder: Location, schema: pa.Schema, mode: str) -> bool:
    choose(mode, ["error", "overwrite", "append"], "mode")
    if not (folder / "_delta_log").names():
        if [name for name in folder.names() if not name.startswith(("part-", "_delta_log"))]:
            raise InputError(
                f"{folder} holds other files. Choose an empty folder or a Delta table."
            )
        return False
    if mode == "error":
        raise InputError(f"{folder} exists. Pass mode='overwrite' or mode='append'.")
    held = DeltaTable(str(folder), storage_options=folder.deltalake_options)
    metadata = held.metadata()
    if (
        metadata.partition_columns
        or metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
    ):
        raise InputError(f"{folder} is partitioned or maps its columns. Choose another table.")
    if mode == "append" and held.schema() != _delta_schema(schema):
        raise InputError(f"{folder} has other columns. Pass mode='overwrite' to replace them.")
    return True


def _write(folder: Location, rows: pa.Table) -> list[tuple[str, int, int]]:
    """Return each file's name, size and rows."""
    step, files = max(1, len(rows) * _FILE_BYTES // max(rows.nbytes, 1)), []
    for start in range(0, len(rows), step):
        name, piece = f"part-{uuid.uuid4()}.parquet", rows.slice(start, step)
        with (folder / name).create() as stream:
            pq.write_table(piece, stream, store_schema=False)
            files.append((name, stream.tell(), len(piece)))
    return files


def _commit(
    folder: Location, schema: pa.Schema, files: list[tuple[str, int, int]], mode: Any, exists: bool
) -> None:
    now = int(time.time() * 1000)
    actions: list[Any] = [
        AddAction(name, size, {}, now, True, json.dumps({"numRecords": count}))
        for name, size, count in files
    ]
    if exists:
        DeltaTable(str(folder), storage_options=folder.deltalake_options).create_write_transaction(
            actions, mode, _delta_schema(schema)
        )
    else:
        create_table_with_add_actions(
            str(folder),
            _delta_schema(schema),
            actions,
            "error",
            storage_options=folder.deltalake_options,
        )
