"""Sort each piece, number the mirrors, and send every part what its files hold, in order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import distinct, factorize, offsets_of, runs, sort_order, sum_by
from graphpipe.blocks.exchange import Blocks, Kept, Received, Sent, Summed, one_each, send
from graphpipe.blocks.packed import Edges, PackedGraph
from graphpipe.blocks.ranges import Keyed, Ranks, Sampling, into_ranges, rank
from graphpipe.blocks.records import take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.layout import index_dtype
from graphpipe.format.metrics import traffic_group
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK, TYPE_BITS, TYPE_MASK
from graphpipe.shards.numbering import Offsets
from graphpipe.shards.routing import MIRROR, PART_SHIFT, Routed

_RANGES_PER_BLOCK = 4


class Piece(NamedTuple):
    row: np.ndarray
    """The distinct row keys, ascending."""
    edges: np.ndarray
    """In each of those rows."""
    column: np.ndarray
    """Each edge's key."""
    mirror: np.ndarray
    """For each edge whose column is a mirror, where that stands among those the piece wants."""
    carried: dict[str, np.ndarray] | None = None


class Rows(NamedTuple):
    row: np.ndarray
    """A local id. A row can go on in the next sender's."""
    edges: np.ndarray


class Entries(NamedTuple):
    column: np.ndarray
    """A local id."""
    carried: dict[str, np.ndarray] | None = None


class Mirrors(NamedTuple):
    type: np.ndarray
    id: np.ndarray


class HubPieces(NamedTuple):
    type: np.ndarray
    """The edge type."""
    piece: np.ndarray


class PartCounts(NamedTuple):
    edges: np.ndarray
    """By edge type, then part."""
    mirrors: np.ndarray
    """By node type, then part."""
    messages: np.ndarray
    """By the part that holds the mirror."""
    traffic: np.ndarray
    """Messages by the group of that part, then by the group of the owner."""


@dataclass(frozen=True)
class Contents:
    """Rows sent to parts. Reading them sender by sender gives each file's order."""

    rows: Blocks[Received[Rows]]
    """From the pieces, as are `entries`."""
    entries: Blocks[Received[Entries]]
    mirrors: Blocks[Received[Mirrors]]
    hub_pieces: Blocks[Received[HubPieces]]
    counts: PartCounts


class _Kind(NamedTuple):
    edge_type: int
    row_type: int
    column_type: int


@dataclass(frozen=True)
class Sorted:
    pieces: Blocks[Piece]
    kinds: list[_Kind]
    wanted: Blocks[Keyed]
    """The mirrors, each with its *role*: its edge type, and whether it is the row."""
    splits: Blocks[Keyed]
    """The rows of mirrors, each with its number of edges."""
    counts: np.ndarray
    """Of those two."""


def sort_pieces(runner: Runner, graph: PackedGraph, routed: Routed) -> Sorted:
    kinds = [_Kind(edge_type, *graph.edge_ends[edge_type]) for edge_type in routed.piece_types]
    pieces, wanted, splits, counts = runner.run(_sort, routed.edges.each, one_each(kinds))
    return Sorted(pieces, kinds, wanted, splits, counts)


@scoped
def send_to_parts(runner: Runner, graph: PackedGraph, offsets: Offsets, edges: Sorted) -> Contents:
    samplings = [
        Sampling(rows, rows * _RANGES_PER_BLOCK // graph.block_size + 1)
        for rows in edges.counts.tolist()
    ]
    wanted = into_ranges(runner, edges.wanted, samplings[0])
    splits = into_ranges(runner, edges.splits, samplings[1])
    marks = _mirror_key(np.arange(offsets.parts), np.arange(len(graph.vertex_counts))[:, None], 0)
    ranking = rank(runner, wanted, np.stack([marks, marks + MIRROR]))
    mirrors, messages, traffic = runner.run(_send_mirrors, wanted.rows.each, offsets)
    row_types = np.array([row_type for row_type, _ in graph.edge_ends])
    hub_pieces = runner.run(_send_hub_pieces, splits.rows.each, row_types, offsets)
    rows, entries, stored = runner.run(
        _send_edges,
        edges.pieces.each,
        one_each(edges.kinds),
        edges.wanted.each,
        ranking.each,
        offsets,
        len(row_types),
    )
    counts = PartCounts(stored, ranking.below[1] - ranking.below[0], messages, traffic)
    return Contents(rows, entries, mirrors, hub_pieces, counts)


def _mirror_key(parts: np.ndarray, types: np.ndarray | int, ids: np.ndarray | int) -> np.ndarray:
    return (parts << TYPE_BITS | types) << ID_BITS | ids


def _in_order(edges: Edges) -> Edges:
    keys = [key for end in (edges.row, edges.column) for key in (end >> ID_BITS, end & ID_MASK)]
    ties = [] if edges.order is None else [edges.order]
    return take(edges._replace(order=None), sort_order(*keys, *ties))


def _sort(
    inbox: Received[Edges], kind: _Kind
) -> tuple[Kept[Piece], Kept[Keyed], Kept[Keyed], Summed[np.ndarray]]:
    edges = _in_order(inbox.rows())
    (rows, lengths), far = runs(edges.row), edges.column >= MIRROR
    far_keys, codes = factorize(
        _mirror_key(edges.row[far] >> PART_SHIFT, kind.column_type, edges.column[far] & ID_MASK)
    )
    split = rows & MIRROR > 0
    split_parts, split_ids = rows[split] >> PART_SHIFT, rows[split] & ID_MASK
    wanted = np.concatenate([far_keys, _mirror_key(split_parts, kind.row_type, split_ids)])
    roles = 2 * kind.edge_type + (np.arange(len(wanted)) >= len(far_keys))
    split_keys = (kind.edge_type << ID_BITS | split_ids) << PART_BITS | split_parts
    return (
        Kept(Piece(rows, lengths, edges.column, codes, edges.carried)),
        Kept(Keyed(wanted, roles.astype(np.uint8))),
        Kept(Keyed(split_keys, lengths[split])),
        Summed(np.array([len(wanted), len(split_ids)])),
    )


def _send_mirrors(
    inbox: Received[Keyed], offsets: Offsets
) -> tuple[Sent[Mirrors], Summed[np.ndarray], Summed[np.ndarray]]:
    """Also count messages, one for each role that a mirror has: by part, then as traffic."""
    wanted = inbox.rows()
    keys, codes = factorize(wanted.key)
    parts, types, ids = keys >> (ID_BITS + TYPE_BITS), keys >> ID_BITS & TYPE_MASK, keys & ID_MASK
    messages = distinct(codes.astype(np.int64) << 8 | wanted.values) >> 8
    holders, owners = parts[messages], offsets.locate(types, ids)[0][messages]
    group = traffic_group(offsets.parts)
    size = -(-offsets.parts // group)
    cells = np.bincount(holders // group * size + owners // group, minlength=size**2)
    return (
        send(parts, offsets.parts, Mirrors(types.astype(np.int8), ids)),
        Summed(np.bincount(holders, minlength=offsets.parts)),
        Summed(cells.reshape(size, size)),
    )


def _send_hub_pieces(
    inbox: Received[Keyed], row_types: np.ndarray, offsets: Offsets
) -> Sent[HubPieces]:
    splits = inbox.rows()
    keys, codes = factorize(splits.key)
    types, ids = keys >> (ID_BITS + PART_BITS), keys >> PART_BITS & ID_MASK
    owners, local = offsets.locate(row_types[types], ids)
    piece = np.column_stack([local, keys & PART_MASK, sum_by(codes, splits.values, len(keys))])
    return send(owners, offsets.parts, HubPieces(types.astype(np.int8), piece))


def _send_edges(
    piece: Piece, kind: _Kind, wanted: Keyed, ranks: Ranks, offsets: Offsets, edge_types: int
) -> tuple[Sent[Rows], Sent[Entries], Summed[np.ndarray]]:
    slots = wanted.key >> ID_BITS & TYPE_MASK, wanted.key >> (ID_BITS + TYPE_BITS)
    mirror_ids = ranks.of(wanted.key) - ranks.below[0][slots] + offsets.owned[slots]
    parts = piece.row >> PART_SHIFT
    rows = (piece.row & ID_MASK) - offsets.first[kind.row_type, parts]
    rows[piece.row & MIRROR > 0] = mirror_ids[wanted.values % 2 == 1]
    local = piece.column - np.repeat(offsets.first[kind.column_type, parts], piece.edges)
    local[piece.column >= MIRROR] = mirror_ids[piece.mirror]
    entries = Entries(local.astype(index_dtype(int(local.max(initial=0)) + 1)), piece.carried)

    row_bounds = np.searchsorted(parts, np.arange(offsets.parts + 1))
    bounds = offsets_of(piece.edges)[row_bounds]
    stored = np.zeros((edge_types, offsets.parts), np.int64)
    stored[kind.edge_type] = np.diff(bounds)
    return Sent(row_bounds, Rows(rows, piece.edges)), Sent(bounds, entries), Summed(stored)
