"""Join global ids back to the user's vertices, and have executors write their files."""

import json

import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import HERE, Block, Listed, Summed, one_each
from graphpipe.blocks.packed import HUB_SHIFT, PackedGraph, Vertices
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner
from graphpipe.encoding.handles import Handles
from graphpipe.encoding.nodes import NodeAttributes
from graphpipe.format.layout import SIDES, EdgePaths
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.settings.schema import Schema
from graphpipe.shards.nodes import RESULT_SCHEMA, NodeFiles, Written
from graphpipe.shards.numbering import Numbering
from graphpipe.spark.work import Frame, Work
from graphpipe.stats.columns import degree
from graphpipe.storage.location import Location

_ADDRESSES = "handle long, type byte, global_id long, part int"


def place_vertices(
    work: Work, runner: Runner, handles: Handles, graph: PackedGraph, numbering: Numbering
) -> dict[str, Frame]:
    """Return each node type's degree frame, with `global_id`, `part` and `is_hub`."""
    folder = work.fresh("addresses")
    rows = runner.run(_export, HERE, graph.vertices.each, numbering.addresses.each, folder)
    addresses, placed = Frame(folder, rows, _ADDRESSES), []
    for number, name in enumerate(handles.degrees):
        own = work.read(addresses).where(F.col("type") == number).drop("type")
        joined = handles.of(work, name).join(own.hint("shuffle_hash"), "handle", "inner")
        is_hub = F.col("handle") >= 1 << HUB_SHIFT
        placed.append(joined.withColumn("is_hub", is_hub).drop("handle"))
    frames = work.write_all("placed", [(rows, {}) for rows in placed])
    work.remove(addresses)
    return dict(zip(handles.degrees, frames, strict=True))


def _export(block: Block, vertices: Vertices, address: Values, folder: Location) -> Summed[int]:
    columns = {
        "handle": vertices.handle,
        "type": vertices.type,
        "global_id": address.value & ID_MASK,
        "part": (address.value >> ID_BITS).astype(np.int32),
    }
    parquet.write(folder / f"{block.number}.parquet", pa.table(columns))
    return Summed(len(vertices.handle))


def write_nodes(
    work: Work,
    runner: Runner,
    schema: Schema,
    node_type: str,
    placed: Frame,
    owned: np.ndarray,
    attributes: NodeAttributes,
    run: Location,
) -> list[Written]:
    """Write and describe each part's files. Spark's sort spills, so parts may be huge."""
    degrees = {
        EdgePaths(edge.name).degree(side): degree(edge, side)
        for edge in schema.edge_types
        for side in SIDES
        if edge.node_type(side) == node_type
    }
    columns = {file: f"degree_{number}" for number, file in enumerate(degrees)}
    vertices = work.read(placed)
    id_type = "string" if dict(vertices.dtypes)["id"] == "string" else "int64"
    files = NodeFiles(run, node_type, id_type, owned, columns, attributes.stored)
    rows = vertices.select(
        "part", "global_id", "id", "is_hub", *(degrees[f].alias(c) for f, c in columns.items())
    )
    if attributes.frame is not None:
        rows = attributes.frame.join(rows.hint("shuffle_hash"), "id", "inner")
    by_part = rows.repartition(min(work.tasks, len(owned)), "part")
    results = by_part.sortWithinPartitions("global_id").mapInArrow(files.write_parts, RESULT_SCHEMA)
    written = {row["part"]: json.loads(row["written"]) for row in results.collect()}
    if empty := np.flatnonzero(owned == 0).tolist():
        written.update(zip(empty, runner.run(_write_empty, one_each(empty), files), strict=True))
    return [written[part] for part in range(len(owned))]


def _write_empty(part: int, files: NodeFiles) -> Listed[Written]:
    return Listed(files.write_part(part, []))
