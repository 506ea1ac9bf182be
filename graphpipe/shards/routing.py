"""Send every edge to a *piece*: a bounded stretch of the shards, in their final order.

An edge's sort key is known before its local ids are, because local ids put owned vertices
before mirrors and both in global order:

    row key     part | the row is a mirror | the row's global id
    column key         the column is a mirror | the column's global id

Pieces are cut from a sample of whole keys, so one long row can span many.
"""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import take
from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.lookup import Lookup, look_up
from graphpipe.blocks.packed import EDGE_BYTES, PackedGraph
from graphpipe.blocks.ranges import Sampling, range_of
from graphpipe.blocks.runners import Runner
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.partitioner.hubs import goes_with_column, is_link
from graphpipe.shards.numbering import Numbering

MIRROR = 1 << ID_BITS
PART_SHIFT = ID_BITS + 1
_PIECES_PER_BLOCK = 4


@dataclass(frozen=True)
class Routed:
    mail: list[Dataset]
    """Per edge type: `row` and `column` keys, and whatever else travels with the edges."""
    pieces: list[tuple[int, int]]
    """The edge type of each piece, and its number among that type's."""
    cut_edges: np.ndarray
    """By the part that stores them."""


@dataclass(frozen=True)
class _Places:
    addresses: Lookup
    links: Dataset | None


def route_edges(
    runner: Runner, graph: PackedGraph, numbering: Numbering, links: Dataset | None
) -> Routed:
    places = _Places(look_up(runner, graph, numbering.addresses, "address"), links)
    piece_bytes = graph.block_size * EDGE_BYTES // _PIECES_PER_BLOCK
    samplings = [
        Sampling(count, max(1, -(-count * (EDGE_BYTES + extra) // piece_bytes)))
        for count, extra in zip(graph.edge_counts, graph.extra_bytes, strict=True)
    ]
    samples = runner.run(_sample, graph.chunks, graph, places, samplings)
    splitters, mail = [], []
    for edge_type, sampling in enumerate(samplings):
        own = [s for s, t in zip(samples, graph.chunk_types, strict=True) if t == edge_type]
        splitters.append(sampling.splitters(own))
        mail.append(runner.dataset(len(own)))
    cut = runner.total(_route, graph.chunks, graph, places, splitters, mail, numbering.parts)
    places.addresses.drop()
    pieces = [(t, n) for t, sampling in enumerate(samplings) for n in range(sampling.ranges)]
    return Routed(mail, pieces, cut)


def _keys(
    chunk: int, graph: PackedGraph, places: _Places, picked: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sort keys of some edges, and the part that stores each of those that are cut."""
    chunk_edges = graph.edges.load(chunk)
    edges = take(chunk_edges, picked)
    rows, columns = places.addresses.ends(chunk, picked)
    row_owner, column_owner = rows >> ID_BITS, columns >> ID_BITS
    part = np.where(goes_with_column(edges["row"], edges["column"]), column_owner, row_owner)
    if places.links is not None:
        placed = np.full(len(chunk_edges["row"]), -1, np.int16)
        placed[is_link(chunk_edges["row"], chunk_edges["column"])] = places.links.load(chunk)[
            "part"
        ]
        part = np.where(placed[picked] < 0, part, placed[picked])
    keys = np.empty((len(part), 3), np.int64)
    keys[:, 0] = part << PART_SHIFT | (row_owner != part) * MIRROR | rows & ID_MASK
    keys[:, 1] = (column_owner != part) * MIRROR | columns & ID_MASK
    # Repeats that carry nothing are interchangeable, so any order lets them span pieces.
    keys[:, 2] = edges["order"] if "order" in edges else np.arange(len(chunk_edges["row"]))[picked]
    return keys, part[row_owner != column_owner]


def _sample(
    chunk: int, graph: PackedGraph, places: _Places, samplings: list[Sampling]
) -> np.ndarray:
    count = len(graph.edges.load(chunk)["row"])
    picked = samplings[graph.chunk_types[chunk]].pick(chunk, count)
    return _keys(chunk, graph, places, picked)[0]


def _route(
    chunk: int,
    graph: PackedGraph,
    places: _Places,
    splitters: list[np.ndarray],
    mail: list[Dataset],
    parts: int,
) -> np.ndarray:
    edge_type = graph.chunk_types[chunk]
    keys, cut = _keys(chunk, graph, places, slice(None))
    columns = graph.edges.load(chunk) | {"row": keys[:, 0], "column": keys[:, 1]}
    writer = graph.chunk_types[:chunk].count(edge_type)
    own = splitters[edge_type]
    mail[edge_type].send(writer, range_of(keys, own), len(own) + 1, **columns)
    return np.bincount(cut, minlength=parts)
