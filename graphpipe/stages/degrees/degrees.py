"""Exact degrees of every vertex, and the checks that fall out of counting them."""

import dataclasses
import functools
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from pyspark.sql import functions as F

from graphpipe.blocks.exchange import Blocks, one_each
from graphpipe.blocks.packed import Edges
from graphpipe.blocks.parquet import tables_in
from graphpipe.blocks.runner import scoped
from graphpipe.errors import InputError
from graphpipe.format.arrays import SIDES
from graphpipe.format.attributes import TRAIN
from graphpipe.settings.schema import Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame, Work
from graphpipe.stages.degrees.columns import LISTED, degree_terms, end_column, total_terms
from graphpipe.stages.degrees.counts import (
    NOT_LOOPS,
    SLOT,
    TRAINING,
    End,
    IdRoutes,
    IdTable,
    NodeType,
    count_ids,
)
from graphpipe.stages.degrees.profile import Counts, Profile, profile_degrees
from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread
from graphpipe.stages.degrees.slots import Bucket
from graphpipe.stages.inputs.columns import examples
from graphpipe.stages.inputs.stage import Staged, set_aside
from graphpipe.storage.location import Location


@dataclass(frozen=True)
class Merged:
    """The previous run's edges with the change, as the packed graph's chunks."""

    edges: Blocks[Edges]
    """Their ends are positions among those that each chunk has asked about."""
    sizes: list[tuple[int, int]]
    """The edge type and the rows of each."""
    added: int
    removed: int


@dataclass(frozen=True)
class Degrees:
    staged: Staged
    """Without the edges that were dropped for naming an unknown vertex."""
    frames: dict[str, Frame]
    """By node type. See `columns`."""
    routes: IdRoutes
    """Its first tables are the sources of edges, unless its chunks are the `merged` ones."""
    profile: Profile
    merged: Merged | None = None

    def files(self, node_type: str, frame: Frame) -> list[Location]:
        """List a frame that has a file for each of the type's buckets."""
        number, types = list(self.frames).index(node_type), self.routes.bucket_types
        return [frame.folder / f"{n}.parquet" for n, kind in enumerate(types) if kind == number]

    def extended(self, work: Work, name: str, columns: str) -> tuple[dict[str, Frame], Bucket]:
        """Return frames with more `columns`, as DDL, and the buckets that write them."""
        frames = {
            node_type: Frame(
                work.fresh(f"{name}/{node_type}"), frame.rows, f"{frame.schema}, {columns}"
            )
            for node_type, frame in self.frames.items()
        }
        old, new = (
            [file for node_type, frame in of.items() for file in self.files(node_type, frame)]
            for of in (self.frames, frames)
        )
        return frames, Bucket(one_each(self.routes.bucket_types), tables_in(old), one_each(new))


@scoped
def count_degrees(runner: SparkRunner, schema: Schema, staged: Staged) -> Degrees:
    (work := runner.work).size_shuffles(staged.ids)
    degrees, unknown = _count(runner, schema, staged), schema.settings.unknown_vertices
    if lacking := types_that_drop(work, degrees, unknown):
        runner.free(degrees)
        return _count(runner, schema, _without_unknown(work, schema, degrees, lacking))
    return degrees


def types_that_drop(work: Work, degrees: Degrees, unknown: str) -> list[str]:
    """Check the vertex tables, and name those whose missing vertices lose their edges."""
    lacking = [name for name in degrees.staged.nodes if _check_listed(work, degrees, name, unknown)]
    return lacking if unknown == "drop" else []


def _count(runner: SparkRunner, schema: Schema, staged: Staged) -> Degrees:
    types = bucket_folders(runner.work, staged, "degrees")
    routes = count_ids(runner, [*id_tables(schema, staged)], types, bucket_ids(runner.work))
    return profiled(runner, schema, staged, types, routes)


def bucket_folders(work: Work, staged: Staged, name: str) -> list[NodeType]:
    return [NodeType(kind, work.fresh(f"{name}/{n}")) for n, kind in staged.id_types.items()]


def bucket_ids(work: Work) -> int:
    return 3 * work.chunk_rows


def profiled(
    runner: SparkRunner, schema: Schema, staged: Staged, types: list[NodeType], routes: IdRoutes
) -> Degrees:
    """Describe the counts that the buckets have written."""
    work, tables = runner.work, list(id_tables(schema, staged))
    frames, counts = {}, []
    for number, (name, (id_type, folder)) in enumerate(zip(schema.nodes, types, strict=True)):
        names = [e.name for table in tables for e in table.ends if e and e.node_type == number]
        columns = ["id string" if id_type == "string" else "id long"]
        columns += [f"{column} long" for column in (SLOT, *names)]
        frames[name] = Frame(folder, routes.vertices[number], ", ".join(columns))
        sides = [(e, s) for e in schema.edge_types for s in SIDES if e.node_type(s) == name]
        terms = {(edge.name, side): degree_terms(edge, side) for edge, side in sides}
        terms[name, "rows"] = total_terms(schema, name, schema.settings.direction)
        counts.append(
            Counts(folder, terms | ({(name, "listed"): [LISTED]} if LISTED in names else {}))
        )
    buckets = [counts[number] for number in routes.bucket_types]
    return Degrees(staged, frames, routes, profile_degrees(runner, schema, buckets, work.tasks))


def id_tables(schema: Schema, staged: Staged) -> Iterator[IdTable]:
    number = schema.node_types.index
    for edge, source in zip(schema.edge_types, staged.edges, strict=False):
        counted = NOT_LOOPS if edge.undirected else None  # A self-loop is then stored once.
        src = End("src", number(edge.src), end_column(edge.source, "src"))
        dst = End("dst", number(edge.dst), end_column(edge.source, "dst"), counted)
        yield IdTable(source.frame.files, source.frame.sizes, (src, dst))
    for name, frame in staged.nodes.items():
        train = (
            End("id", number(name), TRAIN, TRAINING) if schema.splits_when_staged(name) else None
        )
        yield IdTable(frame.files, frame.sizes, (End("id", number(name), LISTED), train))


def _check_listed(work: Work, degrees: Degrees, node_type: str, unknown: str) -> int:
    """Return how many vertices the edges name and the type's table lacks."""
    listed, table = degrees.profile.listed[node_type], degrees.staged.titles[f"nodes/{node_type}"]
    repeated, lacking = (
        int(listed.vertices[m].sum()) for m in (listed.degrees > 1, listed.degrees < 1)
    )

    def such_as(condition: str) -> str:
        return examples(work.read(degrees.frames[node_type]).where(condition).select("id"))

    if repeated:
        raise InputError(
            f"{table} has {repeated:,} ids more than once, such as {such_as(f'{LISTED} > 1')}. "
            "Keep one row for each."
        )
    if lacking and unknown == "refuse":
        raise InputError(
            f"The edges name {lacking:,} vertices that {table} lacks, such as "
            f"{such_as(f'{LISTED} = 0')}. Add them, or pass --unknown-vertices add or "
            "--unknown-vertices drop."
        )
    return lacking


def _without_unknown(work: Work, schema: Schema, degrees: Degrees, lacking: list[str]) -> Staged:
    sources, dropped = list(degrees.staged.edges), list(degrees.staged.dropped)
    for edge, source in zip(schema.edge_types, degrees.staged.edges, strict=False):
        ends = {end: n for end, n in (("src", edge.src), ("dst", edge.dst)) if n in lacking}
        if not ends or not (rows := source.frame.rows):
            continue
        edges = work.read(source.frame)
        marked = with_spread(edges)
        for end, node_type in ends.items():
            vertices = work.read(degrees.frames[node_type]).select(
                F.col("id").alias("key"),
                (F.col(LISTED) > 0).alias("value"),
                F.col(end_column(edge.source, end)).alias("degree"),
            )
            marked = marked.withColumn(f"has_{end}", F.col(end))
            marked = salted_join(marked, f"has_{end}", vertices, Salting(rows, work.tasks), rows)
        known = functools.reduce(operator.and_, [F.col(f"has_{end}") for end in ends])
        frame = work.write(
            f"marked/{edge.name}", marked.select(*edges.columns, known.alias("known"))
        )
        dropped.append(
            set_aside(work, work.read(frame).where("not known"), edge.name, "unknown_vertex")
        )
        kept = work.write(f"known/{edge.name}", work.read(frame).where("known").drop("known"))
        sources[edge.source] = dataclasses.replace(source, frame=kept)
        work.remove(frame)
    return dataclasses.replace(degrees.staged, edges=sources, dropped=dropped)
