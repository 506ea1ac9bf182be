"""Pack the staged graph for the compiled steps."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.blocks import packed
from graphpipe.blocks.datasets import FileDataset
from graphpipe.blocks.packed import PackedGraph, block_count
from graphpipe.blocks.runners import Runner
from graphpipe.encoding.chunks import (
    RESULT_SCHEMA,
    EdgePacker,
    Handles,
    Stored,
    VertexMailer,
    answer_with_handles,
    pack_bare_edges,
    save_vertices,
)
from graphpipe.encoding.handles import HANDLES, edge_handles, handles_of, keep_handles
from graphpipe.errors import InputError
from graphpipe.limits import ID_MASK, MAX_EDGES, MAX_VERTICES
from graphpipe.ownership import clear_data
from graphpipe.partitioner.hubs import automatic_hub_degree
from graphpipe.partitioner.methods import DRIVER_METHODS
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.sources.stage import Staged
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import end_column
from graphpipe.stats.profile import Profile
from graphpipe.stats.skew import merge
from graphpipe.stats.tally import SLOT, SLOT_BITS, Tally


@dataclass(frozen=True)
class Encoded:
    graph: PackedGraph
    totals: list[int]
    """Of each of the schema's quantities."""
    hub_degree: int | None


def encode(
    work: Work,
    runner: Runner,
    settings: Settings,
    schema: Schema,
    staged: Staged,
    profile: Profile,
    tallies: dict[str, Tally],
    extras: Sequence[str],
) -> Encoded:
    vertex_counts = [profile.vertices(name) for name in schema.nodes]
    edge_counts = [profile.edges(edge) for edge in schema.edge_types]
    blocks, hub_degree = number_densely(work, settings, schema, profile, extras)
    block = F.col("handle").bitwiseAND(ID_MASK) % blocks
    columns = ["handle", "type", "trains", "assigned", *extras]
    rows = work.read(HANDLES).select(*columns, block.alias("to"))
    mail, vertices = _mailed(work, rows, blocks), runner.dataset(blocks)
    index = schema.node_types.index
    counted = [None if schema.counts_training(q) else index(q) for q in schema.quantities[2:]]
    totals = runner.total(save_vertices, blocks, mail, counted, vertices)
    totals[1] = sum(edge_counts)
    mail.drop()

    names, types = _pack_edges(work, runner, schema, staged, profile, tallies)
    ends = [(index(rows), index(columns)) for rows, columns in map(schema.ends, schema.edge_types)]
    edges = FileDataset(work.folder / "chunks", names)
    extra_bytes = [staged.edge_attributes[edge.source].row_bytes for edge in schema.edge_types]
    graph = PackedGraph(
        vertices, edges, types, ends, vertex_counts, edge_counts, extra_bytes, packed.BLOCK_SIZE
    )
    return Encoded(graph, totals.tolist(), hub_degree)


def number_densely(
    work: Work, settings: Settings, schema: Schema, profile: Profile, extras: Sequence[str]
) -> tuple[int, int | None]:
    """Keep every vertex's handle, and return the number of blocks and the hub threshold."""
    vertices = sum(map(profile.vertices, schema.nodes))
    edges = sum(map(profile.edges, schema.edge_types))
    _check_size(vertices, edges, settings)
    hub_degree = _hub_degree(settings, profile)
    blocks = block_count(2 * edges, vertices, packed.BLOCK_SIZE)
    work.size_shuffles(2 * vertices)
    keep_handles(work, schema, blocks, settings.parts, hub_degree, settings.seed, extras)
    return blocks, hub_degree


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


def _hub_degree(settings: Settings, profile: Profile) -> int | None:
    if settings.hub_degree == "auto":
        rows = merge(list(profile.rows.values()))
        return automatic_hub_degree(rows.degrees, rows.vertices)
    return None if settings.hub_degree == "off" else min(settings.hub_degree, 2**62)


def _mailed(work: Work, rows: DataFrame, receivers: int) -> FileDataset:
    mailer = VertexMailer(work.folder / "vertex-mail", receivers, packed.chunk_rows())
    sent = rows.mapInArrow(mailer, RESULT_SCHEMA).collect()
    return FileDataset(mailer.folder, [row["name"] for row in sent])


def _return_handles(
    work: Work, runner: Runner, schema: Schema, node_type: str, tally: Tally
) -> Handles:
    bucket = F.shiftright(SLOT, SLOT_BITS).alias("to")
    rows = handles_of(work, schema, node_type).select(SLOT, "handle", bucket)
    mail = _mailed(work, rows, tally.buckets)
    answers = FileDataset(work.folder / f"answers/{node_type}", range(tally.buckets))
    handles = Handles(tally, answers)
    runner.run(answer_with_handles, tally.buckets, mail, handles)
    mail.drop()
    return handles


def _pack_edges(
    work: Work,
    runner: Runner,
    schema: Schema,
    staged: Staged,
    profile: Profile,
    tallies: dict[str, Tally],
) -> tuple[list[str], list[int]]:
    """Return each chunk's name and edge type.

    Bare edges get their handles through the tallies. Edges with features or splits are joined.
    """
    folder = work.folder / "chunks"
    chunks: list[Stored] = []
    handles = functools.cache(lambda n: _return_handles(work, runner, schema, n, tallies[n]))
    for edge, name, rows in zip(schema.edge_types, staged.edges, staged.rows, strict=False):
        stored = {
            number: (schema.direction == "out") != bool(other.reverse_of)
            for number, other in enumerate(schema.edge_types)
            if other.source == edge.source
        }
        attributes = staged.edge_attributes[edge.source]
        packer = EdgePacker(folder, stored, edge.undirected, attributes, packed.chunk_rows())
        if not rows:
            continue
        if attributes.row_bytes:
            work.size_shuffles(rows * (1 + attributes.row_bytes // 64))
            joined = edge_handles(work, schema, profile, edge, work.read(name), rows)
            chunks += [tuple(row) for row in joined.mapInArrow(packer, RESULT_SCHEMA).collect()]
        else:
            ends = {
                end: (handles(n), tallies[n].chunks_of(end_column(edge.source, end)))
                for end, n in (("src", edge.src), ("dst", edge.dst))
            }
            packs = runner.run(pack_bare_edges, len(ends["src"][1]), packer, ends)
            chunks += itertools.chain.from_iterable(packs)
    clear_data(work.folder / "answers")
    for number, edge in enumerate(schema.edge_types):
        count = sum(rows for _, edge_type, rows in chunks if edge_type == number)
        if count != profile.edges(edge):
            raise RuntimeError(f"Packed {count} edges of {edge.name}, not {profile.edges(edge)}")
        if not count:
            empty = np.zeros(0, np.int64)
            FileDataset(folder, [f"empty-{number}"]).save(0, row=empty, column=empty)
            chunks.append((f"empty-{number}", number, 0))
    return [chunk[0] for chunk in chunks], [chunk[1] for chunk in chunks]
