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
from graphpipe.blocks.packed import EDGE_BYTES, Edges, PackedGraph, even_count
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
    edge_type: int
    addresses: EndValues
    links: Parts | None


@scoped
def route_edges(
    runner: Runner, graph: PackedGraph, numbering: Numbering, links: Blocks[Parts] | None
) -> Routed:
    runner.report("finding the ends of each edge", 0.04, 0.2)
    addresses, types = look_up(runner, graph, numbering.addresses), graph.chunk_types
    chunk = _Chunk(graph.edges.each, one_each(types), addresses.each, links.each if links else None)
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


def _keys(chunk: _Chunk, picked: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
    """Return the sort keys of some edges, and the part that stores each of those that are cut."""
    edges, placed = chunk.edges, np.full(len(chunk.edges.row), -1, np.int16)
    if chunk.links is not None:
        placed[is_link(edges.row, edges.column)] = chunk.links.part
    some = take(edges, picked)
    ties = some.ties() if some.carried else edges.ties()[picked]
    return _keys_of(*chunk.addresses.of(picked), some.row, some.column, placed[picked], ties)


@kernel
def _keys_of(
    rows: np.ndarray,
    columns: np.ndarray,
    row_handles: np.ndarray,
    column_handles: np.ndarray,
    placed: np.ndarray,
    ties: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    keys, cut, count = np.empty((len(rows), 3), np.int64), np.empty(len(rows), np.int16), 0
    for i in range(len(rows)):
        row_owner, column_owner = rows[i] >> ID_BITS, columns[i] >> ID_BITS
        part = column_owner if goes_with_column(row_handles[i], column_handles[i]) else row_owner
        part = part if placed[i] < 0 else placed[i]
        keys[i, 0] = part << PART_SHIFT | (row_owner != part) * MIRROR | rows[i] & ID_MASK
        keys[i, 1] = (column_owner != part) * MIRROR | columns[i] & ID_MASK
        keys[i, 2], cut[count] = ties[i], part
        count += row_owner != column_owner
    return keys, cut[:count]


def _sample(block: Block, chunk: _Chunk, samplings: list[Sampling]) -> Listed[np.ndarray]:
    picked = samplings[chunk.edge_type].pick(block.number, len(chunk.edges.row))
    return Listed(_keys(chunk, picked)[0])


def _route(
    chunk: _Chunk, splitters: list[np.ndarray], first_pieces: np.ndarray, parts: int
) -> tuple[Sent[Edges], Summed[np.ndarray]]:
    keys, cut = _keys(chunk, slice(None))
    pieces = first_pieces[chunk.edge_type] + range_of(keys, splitters[chunk.edge_type])
    row, column = np.ascontiguousarray(keys[:, :2].T)
    keyed = chunk.edges._replace(row=row, column=column)
    return send(pieces, int(first_pieces[-1]), keyed), Summed(np.bincount(cut, minlength=parts))
