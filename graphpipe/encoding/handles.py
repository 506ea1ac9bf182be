"""Give every vertex a handle (see `blocks.packed`), and put handles in place of edges' ids."""

import functools
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from graphpipe.blocks import packed
from graphpipe.encoding.previous import Previous
from graphpipe.format.attributes import TRAIN
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.sources.splits import hashed_split
from graphpipe.sources.undirected import CONFLICT
from graphpipe.spark.work import Frame, Work
from graphpipe.stats.columns import end_column, total_degree
from graphpipe.stats.degrees import Degrees
from graphpipe.stats.salting import Salting, salted_join, with_spread


@dataclass(frozen=True)
class HandleOptions:
    blocks: int
    parts: int
    hub_degree: int | None
    seed: int
    with_hash: bool


@dataclass(frozen=True)
class Handles:
    frame: Frame
    """The degree frames of all types, with the columns of `VertexRows`."""
    degrees: dict[str, Frame]
    blocks: int
    hub_degree: int | None

    def of(self, work: Work, node_type: str) -> DataFrame:
        """Return a node type's degree frame, with each vertex's `handle`."""
        degrees = work.read(self.degrees[node_type])
        own = work.read(self.frame).where(F.col("type") == list(self.degrees).index(node_type))
        return own.withColumnRenamed(_id_column(degrees), "id").select(*degrees.columns, "handle")

    def name_vertex(self, work: Work, dense_id: int) -> str:
        """Return words for a vertex in a message."""
        found = work.read(self.frame).where(F.col("handle").bitwiseAND(ID_MASK) == dense_id)
        node_type = list(self.degrees)[(row := found.collect()[0])["type"]]
        own = repr(row[_id_column(work.read(self.degrees[node_type]))])
        return own if len(self.degrees) == 1 else f"{node_type} {own}"


def make_handles(
    work: Work,
    schema: Schema,
    degrees: Degrees,
    options: HandleOptions,
    assigned: dict[str, Frame],
    previous: Previous | None,
) -> Handles:
    """Number the vertices of all types together. The result depends on their ids alone."""
    typed = []
    for name in schema.nodes:
        frame = work.read(degrees.frames[name])
        if name in assigned:
            parts = work.read(assigned[name]).select(
                "id", F.col("low").cast("int").alias("assigned")
            )
            frame = frame.join(parts.hint("shuffle_hash"), "id", "inner")
        if previous:
            earlier = work.read(previous.vertices[name]).select("id", "previous_global_id")
            frame = frame.join(earlier.hint("shuffle_hash"), "id", "left")
            frame = frame.withColumnRenamed("previous_global_id", "earlier").fillna({"earlier": -1})
        described = frame.withColumns(_traits(schema, name, options))
        typed.append(described.withColumnRenamed("id", _id_column(frame)))
    union = functools.reduce(
        functools.partial(DataFrame.unionByName, allowMissingColumns=True), typed
    )
    ids = [name for name in union.columns if name.startswith("id_")]
    position = F.row_number().over(Window.partitionBy("block").orderBy("type", *ids)) - 1
    handle = F.col("traits") + position.cast("long") * options.blocks + F.col("block")
    written = work.write("handles", union.withColumn("handle", handle).drop("traits", "block"))
    return Handles(written, degrees.frames, options.blocks, options.hub_degree)


def _traits(schema: Schema, node_type: str, options: HandleOptions) -> dict[str, Column]:
    """Return the `traits`, which are a handle without its dense id, and the columns beside it."""
    number, threshold = schema.node_types.index(node_type), options.hub_degree
    size = F.log2(F.greatest(total_degree(schema, node_type, "in", "out"), F.lit(1)))
    degree_class = F.least(F.floor(packed.CLASSES_PER_DOUBLING * size), F.lit(packed.CLASSES - 1))
    rows = total_degree(schema, node_type, schema.direction)
    is_hub = F.lit(False) if threshold is None else rows > threshold
    hashed = F.xxhash64(F.lit(options.seed).cast("long"), "id")
    return {
        "type": F.lit(number).cast("byte"),
        "traits": F.shiftleft(F.pmod(hashed, options.parts), ID_BITS)
        + F.shiftleft(degree_class, packed.CLASS_SHIFT)
        + F.shiftleft(is_hub.cast("long"), packed.HUB_SHIFT),
        "block": F.pmod(F.xxhash64("id", F.lit(number)), options.blocks),
        "trains": _trains(schema, node_type, options.seed),
        **({"hash": hashed} if options.with_hash else {}),
    }


def _trains(schema: Schema, node_type: str, seed: int) -> Column:
    if schema.splits_when_staged(node_type):
        return F.col(TRAIN) > 0
    if isinstance(split := schema.nodes[node_type].split, dict):
        return hashed_split(split, seed, F.col("id")).eqNullSafe(TRAIN)
    return F.lit(False)


def _id_column(frame: DataFrame) -> str:
    return f"id_{frame.schema['id'].dataType.typeName()}"


def edge_handles(work: Work, degrees: Degrees, handles: Handles, edge: EdgeType) -> DataFrame:
    """Replace a source's `src` and `dst` by handles. Repeats get an `order` from their content."""
    source = degrees.staged.edges[edge.source].frame
    edges, salting = with_spread(work.read(source)).drop(CONFLICT), Salting(source.rows, work.tasks)
    if attributes := [name for name in edges.columns if name not in ("src", "dst", "spread")]:
        cells = [cell for name in attributes for cell in (F.col(name), F.isnull(name))]
        edges = edges.withColumn("order", F.shiftrightunsigned(F.xxhash64(*cells), 1))
    for end, side in (("src", "out"), ("dst", "in")):
        vertices = handles.of(work, edge.node_type(side)).select(
            F.col("id").alias("key"),
            F.col("handle").alias("value"),
            F.col(end_column(edge.source, end)).alias("degree"),
        )
        most = degrees.profile.sides[edge.name, side].max_degree
        edges = salted_join(edges, end, vertices, salting, most)
    return edges.drop("spread")
