"""The steps that turn rows into packed arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import sort_order
from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Block, Kept, Listed, Received, Sent, Split, Summed, send
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import Edges, Vertices, ids_of
from graphpipe.blocks.records import Values, regrouped, take
from graphpipe.format.attributes import Attributes
from graphpipe.stages.degrees.counts import Requests
from graphpipe.stages.degrees.slots import Bucket, Slotted, to_buckets
from graphpipe.storage.location import Location

Note = tuple[int, int]
"""The edge type and the rows of a chunk of edges."""
_VERTEX_EDGES = 4
"""A vertex's row is about as large as this many edges."""


class VertexRows(NamedTuple):
    """As `Vertices`, with `traits` for the handle and `trains` for the flags."""

    slot: np.ndarray
    traits: np.ndarray
    type: np.ndarray
    trains: np.ndarray
    key: np.ndarray
    tie: np.ndarray
    """These two order a block's vertices of one type."""
    assigned: np.ndarray | None = None
    earlier: np.ndarray | None = None
    hash: np.ndarray | None = None


def _columns(table: pa.Table) -> dict[str, np.ndarray]:
    return {name: table[name].to_numpy() for name in table.column_names}


@dataclass(frozen=True)
class EdgePacker:
    """Stores one source's rows as each edge type that comes from it."""

    rows_are_sources: dict[int, bool]
    """By edge type."""
    undirected: bool
    attributes: Attributes

    def chunks(self, by_source: Edges) -> Iterator[tuple[Edges, Note]]:
        """Take edges whose rows are their sources."""
        batches = [by_source]
        if self.undirected:
            batches.append(
                take(by_source, np.flatnonzero(by_source.row != by_source.column)).turned
            )
        for edges in batches:
            for edge_type, as_given in self.rows_are_sources.items():
                yield edges if as_given else edges.turned, (edge_type, len(edges.row))


def pack_edges(
    packer: EdgePacker | None,
    file: Location | None,
    asked: tuple[Asked, Asked],
    handles: tuple[Received[Values], Received[Values]],
) -> tuple[Split[Edges], Listed[list[Note]]]:
    """Run on the id counts' chunks. Those of vertex tables have no packer."""
    made: list[tuple[Edges, Note]] = []
    if packer:
        carried = None
        if file and (columns := packer.attributes.columns):
            (rows,) = parquet.read(file, columns).combine_chunks().to_batches()
            carried = packer.attributes.to_numpy(rows)
        ends = asked[0].answered(handles[0]), asked[1].answered(handles[1])
        made += packer.chunks(Edges(*ends, carried))
    return Split(Edges, [edges for edges, _ in made]), Listed([note for _, note in made])


def send_vertices(
    blocks: int, chunk_rows: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[Sent[VertexRows], None]]:
    for group in regrouped(batches, chunk_rows // _VERTEX_EDGES):
        columns = _columns(pa.Table.from_batches(group))
        yield send(columns.pop("block"), blocks, VertexRows(**columns)), None


def lay_out_vertices(
    block: Block, inbox: Received[VertexRows], extras: list[int | None], buckets: int
) -> tuple[Kept[Vertices], Sent[Slotted], Summed[np.ndarray]]:
    """Put a block's vertices in their positions, and count what they add to each quantity.

    The `extras` are the quantities after vertices and edges: a node type, or None for training.
    """
    rows = inbox.rows()
    halves = [half for key in (rows.key, rows.tie) for half in (key >> 32, key & 2**32 - 1)]
    ordered, count = take(rows, sort_order(rows.type, *halves)), len(rows.slot)
    counted = [np.ones(count, bool), np.zeros(count, bool)]
    counted += [
        ordered.trains if node_type is None else ordered.type == node_type for node_type in extras
    ]
    flags, handle = np.column_stack(counted).astype(np.int8), ordered.traits + ids_of(*block, count)
    vertices = Vertices(
        handle, ordered.type, flags, ordered.assigned, ordered.earlier, ordered.hash, ordered.slot
    )
    slotted = to_buckets(ordered.slot, buckets, handle=handle)
    return Kept(vertices), slotted, Summed(flags.sum(axis=0, dtype=np.int64))


def answer_with_handles(
    block: Block, bucket: Bucket, inbox: Received[Slotted], requests: tuple[Requests, Requests]
) -> tuple[Sent[Values], Sent[Values]]:
    handles = bucket.extend(block, inbox)["handle"].to_numpy()
    return requests[0].answered(handles), requests[1].answered(handles)
