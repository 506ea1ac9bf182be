"""Match the previous run's global ids and parts to this one's."""

import functools

import numpy as np
import pyarrow as pa

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Summed, one_each
from graphpipe.blocks.runner import Runner
from graphpipe.format.layout import Table
from graphpipe.pipeline.tables import Derived, Rows
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.ids.previous import EARLIER, Previous
from graphpipe.stages.shards.writer import Shards

_COLUMNS = {
    "previous_global_id": pa.int64(),
    "previous_part": pa.int32(),
    "global_id": pa.int64(),
    "part": pa.int32(),
}


def tables(degrees: Degrees, previous: Previous, shards: Shards) -> dict[str, Rows]:
    found: dict[str, Rows] = {}
    for (name, placed), offsets in zip(shards.placed.items(), previous.offsets, strict=True):
        files, removed = degrees.files(name, placed), previous.removed[name]
        files += degrees.files(name, removed) if removed.rows else []
        schema = pa.schema({"id": pa.type_for_alias(degrees.staged.id_types[name]), **_COLUMNS})
        found[Table.MOVES.of(name)] = Derived(files, schema, functools.partial(_columns, offsets))
    return found


def _columns(offsets: np.ndarray, table: pa.Table) -> dict[str, object]:
    earlier = table[EARLIER].to_numpy()
    return {
        **dict.fromkeys(_COLUMNS, pa.nulls(len(table))),
        **{name: table[name] for name in table.column_names},
        "previous_global_id": pa.array(earlier, mask=earlier < 0),
        "previous_part": pa.array(np.searchsorted(offsets, earlier, "right") - 1, mask=earlier < 0),
    }


def counts(runner: Runner, degrees: Degrees, previous: Previous, shards: Shards) -> dict[str, int]:
    """Count the vertices that were kept, moved, added and removed."""
    files = [file for name, placed in shards.placed.items() for file in degrees.files(name, placed)]
    offsets = [previous.offsets[node_type] for node_type in degrees.routes.bucket_types]
    placed = parquet.tables_in(files, [[EARLIER, "part"]] * len(files))
    moved = runner.run(_count_moved, placed, one_each(offsets))
    return {
        "kept": previous.known - moved,
        "moved": moved,
        "added": sum(degrees.routes.vertices) - previous.known,
        "removed": sum(frame.rows for frame in previous.removed.values()),
    }


def _count_moved(table: pa.Table, offsets: np.ndarray) -> Summed[int]:
    earlier, part = table[EARLIER].to_numpy(), table["part"].to_numpy()
    moved = (earlier >= 0) & (np.searchsorted(offsets, earlier, "right") - 1 != part)
    return Summed(int(moved.sum()))
