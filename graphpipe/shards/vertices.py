"""Join global ids back to the user's vertices, and have executors write their files."""

import json

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.blocks import parquet
from graphpipe.blocks.packed import HUB_SHIFT, PackedGraph
from graphpipe.blocks.runners import Runner
from graphpipe.encoding.handles import handles_of
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.ownership import clear_data
from graphpipe.schema import Schema
from graphpipe.shards.layout import SIDES
from graphpipe.shards.nodes import RESULT_SCHEMA, NodeFiles, Written
from graphpipe.shards.numbering import Numbering
from graphpipe.sources.nodes import NodeAttributes
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import degree
from graphpipe.storage import Location


def placed(work: Work, node_type: str) -> DataFrame:
    """Return a node type's degree frame, with `global_id`, `part` and `is_hub`."""
    return work.read(f"placed/{node_type}")


def keep_placed(
    work: Work, runner: Runner, schema: Schema, graph: PackedGraph, numbering: Numbering
) -> None:
    folder = work.folder / "addresses"
    runner.run(_export, graph.blocks, graph, numbering, folder)
    columns = "handle long, type byte, global_id long, part int"
    addresses = work.reader.schema(columns).parquet(folder.spark)
    for number, name in enumerate(schema.nodes):
        own = addresses.where(F.col("type") == number).drop("type").hint("shuffle_hash")
        joined = handles_of(work, schema, name).join(own, "handle", "inner")
        is_hub = F.col("handle") >= 1 << HUB_SHIFT
        work.keep(f"placed/{name}", joined.withColumn("is_hub", is_hub).drop("handle"))
    clear_data(folder)


def _export(number: int, graph: PackedGraph, numbering: Numbering, folder: Location) -> None:
    address, vertices = numbering.addresses.load(number)["address"], graph.vertices.load(number)
    columns = {
        "handle": vertices["handle"],
        "type": vertices["type"],
        "global_id": address & ID_MASK,
        "part": (address >> ID_BITS).astype(np.int32),
    }
    parquet.write(folder / f"{number}.parquet", pa.table(columns))


def write_nodes(
    work: Work,
    runner: Runner,
    schema: Schema,
    node_type: str,
    owned: np.ndarray,
    attributes: NodeAttributes,
    run: Location,
) -> list[Written]:
    """Write and describe each part's files. Spark's sort spills, so parts may be huge."""
    degrees = {
        f"edges/{edge.name}/{side}_degree.npy": degree(edge, side)
        for edge in schema.edge_types
        for side in SIDES
        if edge.node_type(side) == node_type
    }
    columns = {file: f"degree_{number}" for number, file in enumerate(degrees)}
    vertices = placed(work, node_type)
    id_type = "string" if dict(vertices.dtypes)["id"] == "string" else "int64"
    files = NodeFiles(run, node_type, id_type, owned, columns, attributes.stored)
    rows = vertices.select(
        "part", "global_id", "id", "is_hub", *(degrees[f].alias(c) for f, c in columns.items())
    )
    if attributes.frame is not None:
        rows = attributes.frame.join(rows.hint("shuffle_hash"), "id", "inner")
    ordered = rows.repartition(min(work.tasks, len(owned)), "part").sortWithinPartitions(
        "global_id"
    )
    results = ordered.mapInArrow(files.write_parts, RESULT_SCHEMA).collect()
    written = {row["part"]: json.loads(row["written"]) for row in results}
    if empty := np.flatnonzero(owned == 0).tolist():
        written.update(zip(empty, runner.run(_write_empty, len(empty), empty, files), strict=True))
    return [written[part] for part in range(len(owned))]


def _write_empty(number: int, parts: list[int], files: NodeFiles) -> Written:
    return files.write_part(parts[number], [])
