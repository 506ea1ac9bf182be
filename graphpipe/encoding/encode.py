"""Pack the staged graph for the compiled steps."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks import packed
from graphpipe.blocks.datasets import FileDataset
from graphpipe.blocks.packed import PackedGraph, block_count
from graphpipe.blocks.runners import Runner
from graphpipe.encoding.chunks import RESULT_SCHEMA, EdgePacker, VertexMailer, save_vertices
from graphpipe.encoding.handles import HANDLES, edge_handles, keep_handles
from graphpipe.errors import InputError
from graphpipe.limits import MAX_EDGES, MAX_VERTICES
from graphpipe.partitioner.hubs import automatic_hub_degree
from graphpipe.partitioner.methods import DRIVER_METHODS
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.sources.stage import Staged
from graphpipe.spark.work import Work
from graphpipe.stats.profile import Profile
from graphpipe.stats.skew import merge

_CHUNKS_PER_BLOCK = 3


@dataclass(frozen=True)
class Encoded:
    graph: PackedGraph
    totals: list[int]
    """Of each of the schema's quantities."""
    hub_degree: int | None


def encode(
    work: Work, runner: Runner, settings: Settings, schema: Schema, staged: Staged, profile: Profile
) -> Encoded:
    vertex_counts = [profile.vertices(name) for name in schema.nodes]
    edge_counts = [profile.edges(edge) for edge in schema.edge_types]
    _check_size(sum(vertex_counts), sum(edge_counts), settings)
    hub_degree = _hub_degree(settings, profile)
    blocks = block_count(2 * sum(edge_counts), sum(vertex_counts), packed.BLOCK_SIZE)
    chunk_rows = packed.BLOCK_SIZE // _CHUNKS_PER_BLOCK
    widest = max(attributes.row_bytes for attributes in staged.edge_attributes)
    work.size_shuffles(max(max(staged.rows) * (1 + widest // 64), 2 * sum(vertex_counts)))
    keep_handles(work, schema, blocks, settings.parts, hub_degree, settings.seed)

    mailer = VertexMailer(work.folder / "vertex-mail", blocks, chunk_rows)
    sent = (
        work.read(HANDLES)
        .select("handle", "type", "trains", "assigned")
        .mapInArrow(mailer, RESULT_SCHEMA)
        .collect()
    )
    mail, vertices = (
        FileDataset(mailer.folder, [row["name"] for row in sent]),
        runner.dataset(blocks),
    )
    index = schema.node_types.index
    extras = [None if schema.counts_training(q) else index(q) for q in schema.quantities[2:]]
    totals = runner.total(save_vertices, blocks, mail, extras, vertices)
    totals[1] = sum(edge_counts)
    mail.drop()

    names, types = _pack_edges(work, schema, staged, profile, chunk_rows)
    ends = [(index(rows), index(columns)) for rows, columns in map(schema.ends, schema.edge_types)]
    edges = FileDataset(work.folder / "chunks", names)
    extra_bytes = [staged.edge_attributes[edge.source].row_bytes for edge in schema.edge_types]
    graph = PackedGraph(
        vertices, edges, types, ends, vertex_counts, edge_counts, extra_bytes, packed.BLOCK_SIZE
    )
    return Encoded(graph, totals.tolist(), hub_degree)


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


def _pack_edges(
    work: Work, schema: Schema, staged: Staged, profile: Profile, chunk_rows: int
) -> tuple[list[str], list[int]]:
    """Return each chunk's name and edge type."""
    folder, chunks = work.folder / "chunks", []
    for edge, name, rows in zip(schema.edge_types, staged.edges, staged.rows, strict=False):
        stored = {
            number: (schema.direction == "out") != bool(other.reverse_of)
            for number, other in enumerate(schema.edge_types)
            if other.source == edge.source
        }
        attributes = staged.edge_attributes[edge.source]
        packer = EdgePacker(folder, stored, edge.undirected, attributes, chunk_rows)
        handles = edge_handles(work, schema, profile, edge, work.read(name), rows)
        chunks += [tuple(row) for row in handles.mapInArrow(packer, RESULT_SCHEMA).collect()]
    for number, edge in enumerate(schema.edge_types):
        count = sum(rows for _, edge_type, rows in chunks if edge_type == number)
        if count != profile.edges(edge):
            raise RuntimeError(f"Packed {count} edges of {edge.name}, not {profile.edges(edge)}")
        if not count:
            empty = np.zeros(0, np.int64)
            FileDataset(folder, [f"empty-{number}"]).save(0, row=empty, column=empty)
            chunks.append((f"empty-{number}", number, 0))
    return [chunk[0] for chunk in chunks], [chunk[1] for chunk in chunks]
