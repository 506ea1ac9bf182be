"""Give every vertex a handle (see `blocks.packed`), and put handles in place of edges' ids."""

import functools
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.blocks import packed
from graphpipe.blocks.exchange import HERE, Blocks, Received, one_each
from graphpipe.blocks.packed import Vertices
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import scoped
from graphpipe.errors import InputError
from graphpipe.format.attributes import TRAIN
from graphpipe.limits import ID_BITS, ID_MASK, MAX_EDGES, MAX_VERTICES
from graphpipe.partitioner.hubs import automatic_hub_degree
from graphpipe.partitioner.methods import DRIVER_METHODS
from graphpipe.settings.models import Settings
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame, Work, union
from graphpipe.stages.degrees.columns import end_column, total_degree
from graphpipe.stages.degrees.counts import SLOT
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.degrees.profile import Profile
from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread
from graphpipe.stages.degrees.skew import merge
from graphpipe.stages.ids import chunks
from graphpipe.stages.ids.assignment import check_assignments
from graphpipe.stages.ids.previous import Previous
from graphpipe.stages.inputs.splits import hashed_split


@dataclass(frozen=True)
class Handles:
    frames: dict[str, Frame]
    """By node type: its degree frame, with each vertex's `handle`."""
    hub_degree: int | None

    def of(self, work: Work, node_type: str) -> DataFrame:
        return work.read(self.frames[node_type])

    def name_vertex(self, work: Work, dense_id: int) -> str:
        """Return words for a vertex in a message."""
        is_it = F.col("handle").bitwiseAND(ID_MASK) == dense_id
        found = {n: self.of(work, n).where(is_it).select("id").collect() for n in self.frames}
        name = next(name for name, rows in found.items() if rows)
        example = repr(found[name][0][0])
        return example if len(self.frames) == 1 else f"{name} {example}"


@dataclass(frozen=True)
class Numbered:
    handles: Handles
    vertices: Blocks[Vertices]
    totals: list[int]
    """What the vertices add to each of the schema's quantities."""
    answers: tuple[Blocks[Received[Values]], Blocks[Received[Values]]]
    """The handles of the ids that each of the id counts' chunks asked about."""


@scoped
def make_handles(
    runner: SparkRunner, schema: Schema, degrees: Degrees, previous: Previous | None = None
) -> Numbered:
    """Number the vertices of all types together. The result depends on their ids alone."""
    work, settings, profile, routes = runner.work, schema.settings, degrees.profile, degrees.routes
    count, edges = sum(routes.vertices), sum(map(profile.edges, schema.edge_types))
    _check_size(count, edges, settings)
    work.size_shuffles(2 * count)
    blocks = packed.block_count(2 * edges, count, 2 * settings.block_edges)
    hub_degree = _hub_degree(settings.hub_degree, profile)
    assigned, typed = check_assignments(work, degrees, settings.parts), []
    for name in schema.nodes:
        frame, columns = work.read(degrees.frames[name]), _traits(schema, name, blocks, hub_degree)
        if name in assigned:
            parts = work.read(assigned[name]).select("id", "low")
            frame = frame.join(parts.hint("shuffle_hash"), "id", "inner")
            columns["assigned"] = F.col("low").cast("int")
        if previous:
            earlier = work.read(previous.vertices[name]).select("id", "previous_global_id")
            frame = frame.join(earlier.hint("shuffle_hash"), "id", "left")
            columns["earlier"] = F.coalesce("previous_global_id", F.lit(-1))
        columns |= _sort_keys(degrees.staged.id_types[name])
        typed.append(frame.select(SLOT, *(column.alias(key) for key, column in columns.items())))
    step = functools.partial(chunks.send_vertices, blocks, work.chunk_rows)
    runner.report("numbering the vertices", 0, 0.35)
    sent, _ = runner.ingest(union(typed), step, chunks.VertexRows, blocks)
    number = schema.node_types.index
    extras = [None if schema.counts_training(q) else number(q) for q in schema.quantities[2:]]
    vertices, slotted, totals = runner.run(
        chunks.lay_out_vertices, HERE, sent.each, extras, len(routes.bucket_types)
    )
    runner.free(sent)
    frames, buckets = degrees.extended(work, "handles", "handle long")
    requests = routes.requests[0].each, routes.requests[1].each
    answers = runner.run(
        chunks.answer_with_handles, HERE, one_each(buckets), slotted.each, requests
    )
    return Numbered(Handles(frames, hub_degree), vertices, totals.tolist(), answers)


def _check_size(vertices: int, edges: int, settings: Settings) -> None:
    parts, size = settings.parts, f"The graph has {vertices:,} vertices and {edges:,} edges"
    if not vertices:
        raise InputError(
            "The graph has no edges and no vertices. Check the tables and their filters."
        )
    if parts > vertices:
        raise InputError(f"{vertices:,} vertices cannot fill {parts:,} parts. Lower --parts.")
    if vertices > MAX_VERTICES or edges > MAX_EDGES:
        raise InputError(f"{size}. The most are {MAX_VERTICES:,} and {MAX_EDGES:,}.")
    if settings.method in DRIVER_METHODS and max(vertices, edges) > settings.driver_edges:
        raise InputError(
            f"{size}, and --method {settings.method} runs on the driver, which may hold "
            f"{settings.driver_edges:,}. Raise --driver-edges, or use label-propagation."
        )


def _hub_degree(given: int | str, profile: Profile) -> int | None:
    if given == "auto":
        rows = merge(list(profile.rows.values()))
        return automatic_hub_degree(rows.degrees, rows.vertices)
    return None if given == "off" else min(int(given), 2**62)


def _traits(
    schema: Schema, node_type: str, blocks: int, hub_degree: int | None
) -> dict[str, Column]:
    """Return the `traits`, which are a handle without its dense id, and the columns beside it."""
    number, settings = schema.node_types.index(node_type), schema.settings
    size = F.log2(F.greatest(total_degree(schema, node_type, "in", "out"), F.lit(1)))
    degree_class = F.least(F.floor(packed.CLASSES_PER_DOUBLING * size), F.lit(packed.CLASSES - 1))
    rows = total_degree(schema, node_type, settings.direction)
    is_hub = F.lit(False) if hub_degree is None else rows > hub_degree
    hashed = F.xxhash64(F.lit(settings.seed).cast("long"), "id")
    return {
        "type": F.lit(number).cast("byte"),
        "traits": F.shiftleft(F.pmod(hashed, settings.parts), ID_BITS)
        + F.shiftleft(degree_class, packed.CLASS_SHIFT)
        + F.shiftleft(is_hub.cast("long"), packed.HUB_SHIFT),
        "block": F.pmod(F.xxhash64("id", F.lit(number)), blocks),
        "trains": _trains(schema, node_type),
        **({"hash": hashed} if settings.method == "hash" else {}),
    }


def _sort_keys(id_type: str) -> dict[str, Column]:
    """Two hashes stand in for a text. A tie would cost only the same order on a repeat."""
    if id_type == "string":
        return {"key": F.xxhash64(F.lit(1), "id"), "tie": F.xxhash64(F.lit(2), "id")}
    return {"key": F.col("id"), "tie": F.lit(0).cast("long")}


def _trains(schema: Schema, node_type: str) -> Column:
    if schema.splits_when_staged(node_type):
        return F.col(TRAIN) > 0
    if isinstance(split := schema.nodes[node_type].split, dict):
        return hashed_split(schema, split, F.col("id")).eqNullSafe(TRAIN)
    return F.lit(False)


def edge_handles(work: Work, degrees: Degrees, handles: Handles, edge: EdgeType) -> DataFrame:
    """Replace a source's `src` and `dst` by handles, as rows."""
    source = degrees.staged.edges[edge.source]
    edges = source.with_split(with_spread(work.read(source.frame)))
    salting = Salting(source.frame.rows, work.tasks)
    for end, side in (("src", "out"), ("dst", "in")):
        vertices = handles.of(work, edge.node_type(side)).select(
            F.col("id").alias("key"),
            F.col("handle").alias("value"),
            F.col(end_column(edge.source, end)).alias("degree"),
        )
        most = degrees.profile.sides[edge.name, side].max_degree
        edges = salted_join(edges, end, vertices, salting, most)
    return edges.drop("spread")
