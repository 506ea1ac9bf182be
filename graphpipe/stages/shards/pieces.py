"""Sort each piece, number the mirrors, and send every part what its files hold, in order."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import (
    break_ties,
    distinct,
    factorize,
    offsets_of,
    run_starts,
    runs,
    sort_order,
    sorted_pairs,
    sum_by,
)
from graphpipe.blocks.exchange import Blocks, Kept, Received, Sent, Summed, one_each, send
from graphpipe.blocks.packed import Edges, PackedGraph, even_count
from graphpipe.blocks.ranges import Keyed, Ranks, Sampling, into_ranges, rank
from graphpipe.blocks.records import Values, take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.metrics import traffic_group
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK, TYPE_BITS, TYPE_MASK
from graphpipe.stages.shards.numbering import Offsets
from graphpipe.stages.shards.routing import MIRROR, PART_SHIFT, Piece, Routed
from graphpipe.stages.shards.time_order import PieceTimes, order_by_time

_RANGES_PER_BLOCK = 4


class RowLengths(NamedTuple):
    row: np.ndarray
    """A local id. A row can go on in the next sender's."""
    edges: np.ndarray


class Entries(NamedTuple):
    column: np.ndarray
    """A local id."""
    carried: dict[str, np.ndarray] | None = None
    time_order: np.ndarray | None = None


class PartCounts(NamedTuple):
    edges: np.ndarray
    """By edge type, then part."""
    mirrors: np.ndarray
    """By node type, then part."""
    messages: np.ndarray
    """By the part that holds the mirror."""
    flows: np.ndarray
    """By part: the messages that it sends, and those it receives, if rows are targets."""
    traffic: np.ndarray
    """Messages by the group of the part that holds the mirror, then by the group of the owner."""


@dataclass(frozen=True)
class Contents:
    """Rows sent to writers, which get them in each file's order. See `Writers`."""

    rows: Blocks[Received[RowLengths]]
    """From the pieces, as are `entries`."""
    entries: Blocks[Received[Entries]]
    mirrors: Blocks[Received[Values]]
    hub_pieces: Blocks[Received[Values]]
    counts: PartCounts


class Writers(NamedTuple):
    """Each part has two writers for each edge type, and one for each node type's mirrors."""

    parts: int
    edge_types: int
    node_types: int

    @property
    def per_part(self) -> int:
        return 2 * self.edge_types + self.node_types

    def of_entries(self, edge_type: int) -> np.ndarray:
        return np.arange(self.parts) * self.per_part + 2 * edge_type

    def of_rows(self, parts: np.ndarray, edge_types: np.ndarray | int) -> np.ndarray:
        return parts * self.per_part + 2 * edge_types + 1

    def of_mirrors(self, parts: np.ndarray, node_types: np.ndarray) -> np.ndarray:
        return parts * self.per_part + 2 * self.edge_types + node_types

    @property
    def total(self) -> int:
        return self.parts * self.per_part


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
def send_to_parts(
    runner: Runner, graph: PackedGraph, offsets: Offsets, edges: Sorted, has_times: bool
) -> Contents:
    samplings = [
        Sampling(rows, even_count(rows * _RANGES_PER_BLOCK, graph.block_size))
        for rows in edges.counts.tolist()
    ]
    wanted = into_ranges(runner, edges.wanted, samplings[0])
    splits = into_ranges(runner, edges.splits, samplings[1])
    marks = _mirror_key(np.arange(offsets.parts), np.arange(len(graph.vertex_counts))[:, None], 0)
    ranking = rank(runner, wanted, np.stack([marks, marks + MIRROR]))
    writers = Writers(offsets.parts, len(graph.edge_ends), len(graph.vertex_counts))
    mirrors, messages, traffic = runner.run(_send_mirrors, wanted.rows.each, offsets, writers)
    row_types = np.array([row_type for row_type, _ in graph.edge_ends])
    hub_pieces = runner.run(_send_hub_pieces, splits.rows.each, row_types, offsets, writers)
    times = (
        order_by_time(
            runner, edges.pieces, [k.edge_type for k in edges.kinds], graph, offsets.parts
        )
        if has_times
        else None
    )
    rows, entries, stored = runner.run(
        _send_edges,
        edges.pieces.each,
        one_each(edges.kinds),
        edges.wanted.each,
        ranking.each,
        offsets,
        writers,
        times.each if times else None,
    )
    counts = PartCounts(
        stored, ranking.below[1] - ranking.below[0], messages[0], messages[1:], traffic
    )
    return Contents(rows, entries, mirrors, hub_pieces, counts)


def _mirror_key(parts: np.ndarray, types: np.ndarray | int, ids: np.ndarray | int) -> np.ndarray:
    return (parts << TYPE_BITS | types) << ID_BITS | ids


def _in_order(edges: Edges) -> Edges:
    if not edges.carried and (pairs := sorted_pairs(edges.row, edges.column)):
        return Edges(*pairs)
    keys = [key for end in (edges.row, edges.column) for key in (end >> ID_BITS, end & ID_MASK)]
    order = sort_order(*keys)
    rows, columns = edges.row.take(order), edges.column.take(order)
    if not edges.carried:
        return Edges(rows, columns)
    break_ties(order, run_starts(rows, columns), lambda tied: take(edges, tied).ties())
    return Edges(rows, columns, {name: v.take(order, axis=0) for name, v in edges.carried.items()})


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
    inbox: Received[Keyed], offsets: Offsets, writers: Writers
) -> tuple[Sent[Values], Summed[np.ndarray], Summed[np.ndarray]]:
    """Also count messages, one for each role that a mirror has: as `PartCounts` has them."""
    wanted = inbox.rows()
    keys, codes = factorize(wanted.key)
    parts, types, ids = keys >> (ID_BITS + TYPE_BITS), keys >> ID_BITS & TYPE_MASK, keys & ID_MASK
    messages = distinct(codes.astype(np.int64) << 8 | wanted.values)
    holders, owners = parts[messages >> 8], offsets.locate(types, ids)[0][messages >> 8]
    senders = np.where(messages & 1, holders, owners)
    ends = holders, senders, holders + owners - senders
    group = traffic_group(offsets.parts)
    size = -(-offsets.parts // group)
    cells = np.bincount(holders // group * size + owners // group, minlength=size**2)
    return (
        send(writers.of_mirrors(parts, types), writers.total, Values(ids)),
        Summed(np.stack([np.bincount(end, minlength=offsets.parts) for end in ends])),
        Summed(cells.reshape(size, size)),
    )


def _send_hub_pieces(
    inbox: Received[Keyed], row_types: np.ndarray, offsets: Offsets, writers: Writers
) -> Sent[Values]:
    splits = inbox.rows()
    keys, codes = factorize(splits.key)
    types, ids = keys >> (ID_BITS + PART_BITS), keys >> PART_BITS & ID_MASK
    owners, local = offsets.locate(row_types[types], ids)
    piece = np.column_stack([local, keys & PART_MASK, sum_by(codes, splits.values, len(keys))])
    return send(writers.of_rows(owners, types), writers.total, Values(piece))


def _send_edges(
    piece: Piece,
    kind: _Kind,
    wanted: Keyed,
    ranks: Ranks,
    offsets: Offsets,
    writers: Writers,
    times: PieceTimes | None,
) -> tuple[Sent[RowLengths], Sent[Entries], Summed[np.ndarray]]:
    slots = wanted.key >> ID_BITS & TYPE_MASK, wanted.key >> (ID_BITS + TYPE_BITS)
    mirror_ids = ranks.of(wanted.key) - ranks.below[0][slots] + offsets.owned[slots]
    parts = piece.row >> PART_SHIFT
    rows = (piece.row & ID_MASK) - offsets.first[kind.row_type, parts]
    rows[piece.row & MIRROR > 0] = mirror_ids[wanted.values % 2 == 1]
    local = piece.column - np.repeat(offsets.first[kind.column_type, parts], piece.edges)
    local[piece.column >= MIRROR] = mirror_ids[piece.mirror]
    stored, sizes = (
        np.zeros((writers.edge_types, offsets.parts), np.int64),
        np.zeros(writers.total, np.int64),
    )
    stored[kind.edge_type] = sum_by(parts, piece.edges, offsets.parts)
    sizes[writers.of_entries(kind.edge_type)] = stored[kind.edge_type]
    return (
        send(writers.of_rows(parts, kind.edge_type), writers.total, RowLengths(rows, piece.edges)),
        Sent(offsets_of(sizes), Entries(local, piece.carried, times.of(piece) if times else None)),
        Summed(stored),
    )
