"""Give every vertex a handle (see `blocks.packed`), and put handles in place of edges' ids."""

import functools
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from graphpipe.attributes import TRAIN
from graphpipe.blocks import packed
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.schema import EdgeType, Schema
from graphpipe.sources.assignment import assigned
from graphpipe.sources.previous import earlier_vertices
from graphpipe.sources.splits import hashed_split
from graphpipe.sources.undirected import CONFLICT
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import end_column, total_degree
from graphpipe.stats.profile import Profile
from graphpipe.stats.salting import Salting, salted_join, with_spread

HANDLES = "handles"


def keep_handles(
    work: Work,
    schema: Schema,
    blocks: int,
    parts: int,
    hub_degree: int | None,
    seed: int,
    extras: Sequence[str],
) -> None:
    """Number the vertices of all types together. The result depends on their ids alone.

    `extras` may ask for the `earlier` global id, or -1, and for the `hash` behind a hash cut.
    """
    typed = []
    for number, name in enumerate(schema.nodes):
        frame = work.read(f"degrees/{name}")
        if schema.nodes[name].assignment is None:
            frame = frame.withColumn("assigned", F.lit(-1))
        else:
            frame = frame.join(assigned(work, name).hint("shuffle_hash"), "id", "inner")
        if "earlier" in extras:
            earlier = earlier_vertices(work, name).select("id", "previous_global_id")
            frame = frame.join(earlier.hint("shuffle_hash"), "id", "left")
            frame = frame.withColumnRenamed("previous_global_id", "earlier").fillna({"earlier": -1})
        size = F.log2(F.greatest(total_degree(schema, name, "in", "out"), F.lit(1)))
        degree_class = F.least(
            F.floor(packed.CLASSES_PER_DOUBLING * size), F.lit(packed.CLASSES - 1)
        )
        rows = total_degree(schema, name, schema.direction)
        is_hub = F.lit(False) if hub_degree is None else rows > hub_degree
        hashed = F.xxhash64(F.lit(seed).cast("long"), "id")
        traits = (
            F.shiftleft(F.pmod(hashed, parts), ID_BITS)
            + F.shiftleft(degree_class, packed.CLASS_SHIFT)
            + F.shiftleft(is_hub.cast("long"), packed.HUB_SHIFT)
        )
        block = F.pmod(F.xxhash64("id", F.lit(number)), blocks)
        columns = {"type": F.lit(number).cast("byte"), "traits": traits, "block": block}
        columns["trains"] = _trains(schema, name, seed)
        if "hash" in extras:
            columns["hash"] = hashed
        typed.append(frame.withColumns(columns).withColumnRenamed("id", _id_column(frame)))
    union = functools.reduce(
        functools.partial(DataFrame.unionByName, allowMissingColumns=True), typed
    )
    ids = [name for name in union.columns if name.startswith("id_")]
    position = F.row_number().over(Window.partitionBy("block").orderBy("type", *ids)) - 1
    handle = F.col("traits") + position.cast("long") * blocks + F.col("block")
    work.keep(HANDLES, union.withColumn("handle", handle).drop("traits", "block"))


def _trains(schema: Schema, node_type: str, seed: int) -> Column:
    if schema.splits_when_staged(node_type):
        return F.col(TRAIN) > 0
    if isinstance(split := schema.nodes[node_type].split, dict):
        return hashed_split(split, seed, F.col("id")).eqNullSafe(TRAIN)
    return F.lit(False)


def _id_column(frame: DataFrame) -> str:
    return f"id_{frame.schema['id'].dataType.typeName()}"


def handles_of(work: Work, schema: Schema, node_type: str) -> DataFrame:
    """Return a node type's degree frame, with each vertex's `handle`."""
    degrees = work.read(f"degrees/{node_type}")
    own = work.read(HANDLES).where(F.col("type") == schema.node_types.index(node_type))
    return own.withColumnRenamed(_id_column(degrees), "id").select(*degrees.columns, "handle")


def edge_handles(
    work: Work, schema: Schema, profile: Profile, edge: EdgeType, edges: DataFrame, rows: int
) -> DataFrame:
    """Replace a source's `src` and `dst` by handles. Repeats get an `order` from their content."""
    edges, salting = with_spread(edges).drop(CONFLICT), Salting(rows, work.tasks)
    if attributes := [name for name in edges.columns if name not in ("src", "dst", "spread")]:
        cells = [cell for name in attributes for cell in (F.col(name), F.isnull(name))]
        edges = edges.withColumn("order", F.shiftrightunsigned(F.xxhash64(*cells), 1))
    for end, side in (("src", "out"), ("dst", "in")):
        vertices = handles_of(work, schema, edge.node_type(side)).select(
            F.col("id").alias("key"),
            F.col("handle").alias("value"),
            F.col(end_column(edge.source, end)).alias("degree"),
        )
        edges = salted_join(
            edges, end, vertices, salting, profile.sides[edge.name, side].max_degree
        )
    return edges.drop("spread")


def name_vertex(work: Work, schema: Schema, dense_id: int) -> str:
    """Return words for a vertex in a message."""
    row = work.read(HANDLES).where(F.col("handle").bitwiseAND(ID_MASK) == dense_id).collect()[0]
    node_type = schema.node_types[row["type"]]
    own = repr(row[_id_column(work.read(f"degrees/{node_type}"))])
    return own if len(schema.nodes) == 1 else f"{node_type} {own}"
