"""Pack the staged graph for the compiled steps."""

import functools
import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from graphpipe.blocks.exchange import Blocks, one_each
from graphpipe.blocks.packed import Edges, Ends, PackedGraph
from graphpipe.blocks.parquet import tables_in
from graphpipe.blocks.runner import scoped
from graphpipe.format.attributes import Attributes
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Work
from graphpipe.stages.degrees.counts import IdRoutes
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.fitting import Earlier, with_transforms
from graphpipe.stages.ids import chunks
from graphpipe.stages.ids.chunks import EdgePacker, Note
from graphpipe.stages.ids.handles import Handles, Numbered, make_handles
from graphpipe.stages.ids.previous import Previous
from graphpipe.stages.inputs.previous import OldRun
from graphpipe.stages.inputs.stage import Staged


@dataclass(frozen=True)
class Encoded:
    graph: PackedGraph
    handles: Handles
    totals: list[int]
    """Of each of the schema's quantities."""
    edge_attributes: dict[str, Attributes]
    """By edge type."""
    previous: Previous | None
    earlier: dict[str, Earlier]
    """By node or edge type. It is kept here so that a resumed run has the same."""
    warnings: list[str]


@scoped
def encode(
    runner: SparkRunner,
    schema: Schema,
    degrees: Degrees,
    old: OldRun | None = None,
    earlier: Mapping[str, Earlier] = {},
) -> Encoded:
    sources, warnings = [source.attributes for source in degrees.staged.edges], list[str]()
    if not (merged := degrees.merged):
        sources, warnings = edge_attributes(runner.work, schema, degrees.staged, earlier)
    numbered = make_handles(runner, schema, degrees, old)
    handles, totals, profile = numbered.handles, numbered.totals, degrees.profile
    runner.report("packing the edges", 0.65, 1)
    if merged:
        answers = numbered.answers[0].each, numbered.answers[1].each
        edges, ends, notes = (
            merged.edges,
            runner.run(chunks.keep_ends, degrees.routes.each_asked, answers),
            merged.sizes,
        )
    else:
        edges, ends, notes = _pack_edges(
            runner, degrees.routes, numbered, packers_of(schema, sources)
        )
    edge_counts, found = list(map(profile.edges, schema.edge_types)), Counter[int]()
    for edge_type, rows in notes:
        found[edge_type] += rows
    if found != Counter(dict(enumerate(edge_counts))):
        raise RuntimeError(f"Packed {found} edges by type, not {edge_counts}")

    number = schema.node_types.index
    attributes = {edge.name: sources[edge.source] for edge in schema.edge_types}
    graph = PackedGraph(
        vertices=numbered.vertices,
        edges=edges,
        ends=ends,
        chunk_types=[edge_type for edge_type, _ in notes],
        edge_ends=[(number(r), number(c)) for r, c in map(schema.ends, schema.edge_types)],
        vertex_counts=[profile.vertices(name) for name in schema.nodes],
        edge_counts=edge_counts,
        extra_bytes=[stored.row_bytes for stored in attributes.values()],
        block_size=2 * schema.settings.block_edges,
    )
    totals = [totals[0], sum(edge_counts), *totals[2:]]
    return Encoded(graph, handles, totals, attributes, numbered.previous, dict(earlier), warnings)


def edge_attributes(
    work: Work, schema: Schema, staged: Staged, earlier: Mapping[str, Earlier]
) -> tuple[list[Attributes], list[str]]:
    """Return them by source, with their transforms fitted, and the warnings."""
    found, warnings = [], []
    for edge, source in zip(schema.edge_types, staged.edges, strict=False):
        old = earlier.get(edge.name, Earlier())
        attributes = source.attributes.keeping_classes(old.classes)
        if wanted := schema.sources[edge.source].transforms:
            rows = source.with_split(work.read(source.frame))
            visible = functools.partial(staged.is_visible, schema, edge.name)
            attributes, more = with_transforms(rows, attributes, wanted, old, edge.name, visible)
            warnings += more
        found.append(attributes)
    return found, warnings


def packers_of(schema: Schema, sources: list[Attributes]) -> dict[int, EdgePacker]:
    return {n: _packer(schema, schema.edge_types[n], stored) for n, stored in enumerate(sources)}


def _packer(schema: Schema, edge: EdgeType, attributes: Attributes) -> EdgePacker:
    stored = {
        number: (schema.settings.direction == "out") != bool(other.reverse_of)
        for number, other in enumerate(schema.edge_types)
        if other.source == edge.source
    }
    return EdgePacker(stored, edge.undirected, attributes)


def _pack_edges(
    runner: SparkRunner, routes: IdRoutes, numbered: Numbered, packers: dict[int, EdgePacker]
) -> tuple[Blocks[Edges], Blocks[Ends], list[Note]]:
    """The edges get their handles the way that their ids were counted, so no rows are joined."""
    chosen = [packers.get(table) for table in routes.chunk_tables]
    columns = [packer.attributes.columns if packer else [] for packer in chosen]
    files = [file if some else None for file, some in zip(routes.chunk_files, columns, strict=True)]
    edges, ends, notes = runner.run(
        chunks.pack_edges,
        one_each(chosen),
        tables_in(files, columns),
        routes.each_asked,
        (numbered.answers[0].each, numbered.answers[1].each),
    )
    return edges, ends, list(itertools.chain.from_iterable(notes))
