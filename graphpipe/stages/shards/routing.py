"""Send every edge to a *piece*: a bounded range of the shards, in their final order.

An edge's sort key is known before its local ids are, because local ids put owned vertices
before mirrors and both in global order:

    row key     part | the row is a mirror | the row's global id
    column key         the column is a mirror | the column's global id

Pieces are cut from a sample of whole keys, so one long row can span many.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import kernel
from graphpipe.arrays.ops import groups_of, offsets_of
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Listed,
    Received,
    Sent,
    Summed,
    one_each,
    send,
)
from graphpipe.blocks.lookup import EndValues, look_up
from graphpipe.blocks.packed import EDGE_BYTES, Edges, Ends, PackedGraph, even_count
from graphpipe.blocks.ranges import Sampling, range_of
from graphpipe.blocks.records import take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.partitioner.hubs import goes_with_column, is_link
from graphpipe.partitioner.state import Parts
from graphpipe.stages.shards.numbering import Numbering

MIRROR = 1 << ID_BITS
PART_SHIFT = ID_BITS + 1
_PIECES_PER_BLOCK = 4


@dataclass(frozen=True)
class Routed:
    edges: Blocks[Received[Edges]]
    """By piece, with keys for their `row` and `column`."""
    piece_types: list[int]
    cut_edges: np.ndarray
    """By the part that stores them."""


class Piece(NamedTuple):
    """Once it is sorted."""

    row: np.ndarray
    """The distinct row keys, ascending."""
    edges: np.ndarray
    """In each of those rows."""
    column: np.ndarray
    """Each edge's key."""
    mirror: np.ndarray
    """For each edge whose column is a mirror, where that stands among those the piece wants."""
    carried: dict[str, np.ndarray] | None = None


class _Chunk(NamedTuple):
    edges: Edges
    handles: Ends
    edge_type: int
    addresses: EndValues
    links: Parts | None


@scoped
def route_edges(
    runner: Runner, graph: PackedGraph, numbering: Numbering, links: Blocks[Parts] | None
) -> Routed:
    runner.report("finding the ends of each edge", 0.04, 0.2)
    addresses, types = look_up(runner, graph, numbering.addresses), graph.chunk_types
    placed = links.each if links else None
    chunk = _Chunk(graph.edges.each, graph.ends.each, one_each(types), addresses.each, placed)
    piece_edges = graph.block_size / _PIECES_PER_BLOCK
    samplings = [
        Sampling(count, even_count(count * (1 + extra / EDGE_BYTES), piece_edges))
        for count, extra in zip(graph.edge_counts, graph.extra_bytes, strict=True)
    ]
    samples: list[list[np.ndarray]] = [[] for _ in samplings]
    for edge_type, sample in zip(types, runner.run(_sample, HERE, chunk, samplings), strict=True):
        samples[edge_type].append(sample)
    splitters = [
        sampling.splitters(sample) for sampling, sample in zip(samplings, samples, strict=True)
    ]
    first_pieces = offsets_of([sampling.ranges for sampling in samplings])
    runner.report("sending the edges to their parts", 0.3, 0.58)
    edges, cut = runner.run(_route, chunk, splitters, first_pieces, numbering.offsets.parts)
    return Routed(edges, groups_of(first_pieces), cut)


def _keys(chunk: _Chunk, picked: np.ndarray | slice) -> tuple[Edges, np.ndarray]:
    """Return some edges with their sort keys, and the part that stores each cut one."""
    edges, handles = chunk.edges, chunk.handles
    links = np.zeros(0, np.int16) if chunk.links is None else chunk.links.part
    placed, some = _placed(edges.row, edges.column, handles, links)[picked], take(edges, picked)
    row, column, cut = _keys_of(some.row, some.column, handles, chunk.addresses.of(handles), placed)
    return Edges(row, column, some.carried), cut


@kernel
def _placed(rows: np.ndarray, columns: np.ndarray, handles: Ends, links: np.ndarray) -> np.ndarray:
    """Spread the parts of the `links` over all edges. The others get -1."""
    placed, used = np.full(len(rows), -1, np.int16), 0
    for i in range(len(rows) if len(links) else 0):
        if is_link(handles.row[rows[i]], handles.column[columns[i]]):
            placed[i] = links[used]
            used += 1
    return placed


@kernel
def _keys_of(
    rows: np.ndarray, columns: np.ndarray, handles: Ends, addresses: Ends, placed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    row_keys, column_keys = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    cut, count = np.empty(len(rows), np.int16), 0
    for i in range(len(rows)):
        row, column = addresses.row[rows[i]], addresses.column[columns[i]]
        row_owner, column_owner = row >> ID_BITS, column >> ID_BITS
        is_turned = goes_with_column(handles.row[rows[i]], handles.column[columns[i]])
        part = placed[i] if placed[i] >= 0 else column_owner if is_turned else row_owner
        row_keys[i] = part << PART_SHIFT | (row_owner != part) * MIRROR | row & ID_MASK
        column_keys[i] = (column_owner != part) * MIRROR | column & ID_MASK
        cut[count] = part
        count += row_owner != column_owner
    return row_keys, column_keys, cut[:count]


def _whole_keys(keyed: Edges, positions: np.ndarray) -> np.ndarray:
    """Repeats of an edge that carry nothing are told apart by their `positions` in the chunk."""
    return np.column_stack([keyed.row, keyed.column, keyed.ties() if keyed.carried else positions])


def _sample(block: Block, chunk: _Chunk, samplings: list[Sampling]) -> Listed[np.ndarray]:
    picked = samplings[chunk.edge_type].pick(block.number, len(chunk.edges.row))
    return Listed(_whole_keys(_keys(chunk, picked)[0], picked))


def _route(
    chunk: _Chunk, splitters: list[np.ndarray], first_pieces: np.ndarray, parts: int
) -> tuple[Sent[Edges], Summed[np.ndarray]]:
    (keyed, cut), bounds = _keys(chunk, slice(None)), splitters[chunk.edge_type]
    pieces = _by_row(keyed.row, bounds[:, 0])
    split = np.flatnonzero(pieces < 0)
    pieces[split] = range_of(_whole_keys(take(keyed, split), split), bounds)
    pieces += first_pieces[chunk.edge_type]
    return send(pieces, int(first_pieces[-1]), keyed), Summed(np.bincount(cut, minlength=parts))


@kernel
def _by_row(rows: np.ndarray, splitters: np.ndarray) -> np.ndarray:
    """Count the splitters below each row, or give -1 where one lies within it."""
    pieces = np.zeros(len(rows), np.int64)
    for i in range(len(rows) if len(splitters) else 0):
        if i and rows[i] == rows[i - 1]:
            pieces[i] = pieces[i - 1]
            continue
        low, size = 0, len(splitters)
        while size > 1:  # With no branch on the data.
            low += (splitters[low + size // 2] <= rows[i]) * (size // 2)
            size -= size // 2
        pieces[i] = -1 if splitters[low] == rows[i] else low + (splitters[low] < rows[i])
    return pieces
