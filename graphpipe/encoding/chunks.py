"""The steps that turn rows into packed arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.blocks.exchange import Kept, Listed, Received, Sent, Split, Summed, send
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import EDGE_BYTES, Edges, Vertices, dense_id, locate
from graphpipe.blocks.records import Values, joined, take
from graphpipe.format.attributes import Attributes
from graphpipe.stats.tally import SLOT_BITS, Requests

Note = tuple[int, int]
"""The edge type and the rows of a chunk of edges."""


class VertexRows(NamedTuple):
    """As `Vertices`, with `trains` in place of the flags."""

    handle: np.ndarray
    type: np.ndarray
    trains: np.ndarray
    assigned: np.ndarray | None = None
    earlier: np.ndarray | None = None
    hash: np.ndarray | None = None


class Slots(NamedTuple):
    slot: np.ndarray
    handle: np.ndarray


def _regrouped(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Yield about `rows` rows at a time."""
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch)) >= rows:
            yield waiting
            waiting, count = [], 0
    if waiting:
        yield waiting


def _columns(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    return {name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names}


@dataclass(frozen=True)
class EdgePacker:
    """Stores one source's rows as each edge type that comes from it."""

    rows_are_sources: dict[int, bool]
    """By edge type."""
    undirected: bool
    attributes: Attributes
    chunk_rows: int

    def ingest(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Kept[Edges], Note]]:
        """Take handles in `src` and `dst`, an `order`, and the attributes."""

        def edges_of(batch: pa.RecordBatch) -> Edges:
            src, dst, order = (batch[name].to_numpy() for name in ("src", "dst", "order"))
            return Edges(src, dst, order, self.attributes.to_numpy(batch))

        weight = 1 + self.attributes.row_bytes / EDGE_BYTES
        for group in _regrouped(batches, int(self.chunk_rows / weight)):
            for edges, note in self.chunks(joined([edges_of(batch) for batch in group])):
                yield Kept(edges), note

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


def pack_bare_edges(
    packer: EdgePacker | None,
    asked: tuple[Asked, Asked],
    handles: tuple[Received[Values], Received[Values]],
) -> tuple[Split[Edges], Listed[list[Note]]]:
    """Run on the tally's chunks. Those that are not of bare edges have no packer."""
    made: list[tuple[Edges, Note]] = []
    if packer:
        made += packer.chunks(Edges(asked[0].answered(handles[0]), asked[1].answered(handles[1])))
    return Split(Edges, [edges for edges, _ in made]), Listed([note for _, note in made])


def send_vertices(
    blocks: int, chunk_rows: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[Sent[VertexRows], None]]:
    for group in _regrouped(batches, chunk_rows):
        rows = joined([VertexRows(**_columns(batch)) for batch in group])
        yield send(dense_id(rows.handle) % blocks, blocks, rows), None


def lay_out_vertices(
    inbox: Received[VertexRows], extras: list[int | None], blocks: int
) -> tuple[Kept[Vertices], Summed[np.ndarray]]:
    """Put a block's vertices in their positions, and count what they add to each quantity.

    The `extras` are the quantities after vertices and edges: a node type, or None for training.
    """
    rows = inbox.rows()
    order = np.empty(len(rows.handle), np.int64)
    order[locate(dense_id(rows.handle), blocks)[1]] = np.arange(len(order))
    own = take(rows, order)
    counted = [np.ones(len(order), bool), np.zeros(len(order), bool)]
    counted += [own.trains if node_type is None else own.type == node_type for node_type in extras]
    flags = np.column_stack(counted).astype(np.int8)
    vertices = Vertices(own.handle, own.type, flags, own.assigned, own.earlier, own.hash)
    return Kept(vertices), Summed(flags.sum(axis=0, dtype=np.int64))


def send_slots(
    buckets: int, chunk_rows: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[tuple[Sent[Slots], None]]:
    for group in _regrouped(batches, chunk_rows):
        rows = joined([Slots(**_columns(batch)) for batch in group])
        yield send(rows.slot >> SLOT_BITS, buckets, rows), None


def answer_with_handles(
    inbox: Received[Slots], first: Requests, second: Requests
) -> tuple[Sent[Values], Sent[Values]]:
    slots, handles = inbox.rows()
    own = np.empty_like(handles)
    own[slots & (2**SLOT_BITS - 1)] = handles
    return first.answered(own), second.answered(own)
