"""Give every vertex a handle (see `blocks.packed`), and put handles in place of edges' ids."""

import functools
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.blocks import packed
from graphpipe.blocks.exchange import HERE, Blocks, Received
from graphpipe.blocks.packed import Vertices
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import scoped
from graphpipe.errors import InputError
from graphpipe.format.arrays import SIDES
from graphpipe.format.attributes import TRAIN
from graphpipe.limits import ID_MASK, MAX_EDGES, MAX_VERTICES
from graphpipe.partitioner.hubs import automatic_hub_degree
from graphpipe.partitioner.methods import DRIVER_METHODS
from graphpipe.settings.models import Settings
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame, Work, union
from graphpipe.stages.degrees.columns import end_column, total_terms
from graphpipe.stages.degrees.counts import SLOT
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.degrees.profile import Profile
from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread
from graphpipe.stages.degrees.skew import merge
from graphpipe.stages.degrees.slots import Slotted
from graphpipe.stages.ids import traits
from graphpipe.stages.ids.assignment import check_assignments
from graphpipe.stages.ids.previous import Matching, Previous
from graphpipe.stages.inputs.previous import OldRun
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
    previous: Previous | None


@scoped
def make_handles(
    runner: SparkRunner, schema: Schema, degrees: Degrees, old: OldRun | None = None
) -> Numbered:
    """Number the vertices of all types together. The result depends on their ids alone."""
    work, settings, profile, routes = runner.work, schema.settings, degrees.profile, degrees.routes
    count, edges = sum(routes.vertices), sum(map(profile.edges, schema.edge_types))
    _check_size(count, edges, settings)
    work.size_shuffles(2 * count)
    blocks = packed.block_count(2 * edges, count, 2 * settings.block_edges)
    hub_degree = _hub_degree(settings.hub_degree, profile)
    nodes = schema.node_types
    rules = traits.Rules(
        degree_terms=[total_terms(schema, name, *SIDES) for name in nodes],
        row_terms=[total_terms(schema, name, settings.direction) for name in nodes],
        hub_degree=hub_degree,
        blocks=blocks,
        parts=settings.parts,
        seed=settings.seed,
        keeps_hash=settings.method == "hash",
    )
    runner.report("numbering the vertices", 0, 0.35)
    matching = Matching.begin(runner, degrees, old) if old else None
    given = traits.Given(
        _to_buckets(runner, degrees, _assigned(work, degrees, settings.parts)),
        _to_buckets(runner, degrees, _drawn(work, schema, degrees)),
        matching.each if matching else None,
    )
    frames, buckets = degrees.extended(work, "handles", "handle long")
    sent, known = runner.run(traits.send_vertices, HERE, buckets, rules, given)
    number = schema.node_types.index
    extras = [None if schema.counts_training(q) else number(q) for q in schema.quantities[2:]]
    vertices, slotted, totals = runner.run(
        traits.lay_out_vertices, HERE, sent.each, extras, routes.buckets
    )
    runner.free(sent)
    answers = runner.run(traits.answer_with_handles, buckets, slotted.each, routes.each_requests)
    previous = matching.finish(known) if matching else None
    return Numbered(Handles(frames, hub_degree), vertices, totals.tolist(), answers, previous)


def _assigned(work: Work, degrees: Degrees, parts: int) -> list[DataFrame]:
    frames = check_assignments(work, degrees, parts).values()
    return [work.read(frame).select(SLOT, F.col("low")) for frame in frames if frame.rows]


def _drawn(work: Work, schema: Schema, degrees: Degrees) -> list[DataFrame]:
    return [
        work.read(frame).select(SLOT, hashed_split(schema, split, F.col("id")).eqNullSafe(TRAIN))
        for name, frame in degrees.frames.items()
        if isinstance(split := schema.nodes[name].split, dict)
        and frame.rows
        and not schema.splits_when_staged(name)
    ]


def _to_buckets(
    runner: SparkRunner, degrees: Degrees, frames: list[DataFrame]
) -> Received[Slotted] | None:
    """Take frames of a slot and a value."""
    if not frames:
        return None
    rows = union(frames).toDF(SLOT, traits.VALUE)
    rows = rows.withColumn(traits.VALUE, F.col(traits.VALUE).cast("int"))
    buckets = degrees.routes.buckets
    step = functools.partial(traits.send_values, buckets, runner.work.chunk_rows)
    sent: Blocks[Received[Slotted]] = runner.ingest(rows, step, Slotted, buckets)[0]
    return sent.each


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
