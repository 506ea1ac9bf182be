"""Work out `time_order.npy`: each row's positions, by time and then by the neighbour's global id.

A piece orders its own rows. Only its first and its last, its *borders*, can go on in another piece,
so only their edges take a second sample sort.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import break_ties, offsets_of, run_starts, sort_order, sum_by
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Kept,
    Listed,
    Received,
    Sent,
    Summed,
    one_each,
    send,
)
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.ranges import Sampling, range_of
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.attributes import TIME
from graphpipe.limits import ID_MASK
from graphpipe.stages.shards.routing import PART_SHIFT, Piece


class _Keys(NamedTuple):
    type: np.ndarray
    row: np.ndarray
    time: np.ndarray
    column: np.ndarray
    position: np.ndarray
    """Among the edges of all types and parts, once they are sent."""


class _Seen(NamedTuple):
    edges: int
    borders: int
    sample: np.ndarray


class PieceTimes(NamedTuple):
    borders: Received[Values]
    """The positions that take the places of the piece's border edges."""
    first: int
    """The position of the piece's first edge."""
    part_firsts: np.ndarray
    """And that of each part's, in the piece's type."""

    def of(self, piece: Piece) -> np.ndarray | None:
        if (times := (piece.carried or {}).get(TIME)) is None:
            return None
        rows = np.repeat(np.arange(len(piece.row)), piece.edges)
        order = sort_order(rows, times)
        break_ties(order, run_starts(rows, times.take(order)), lambda e: piece.column[e] & ID_MASK)
        order += self.first
        order[_borders(piece)] = self.borders.rows().value
        return np.asarray(order - np.repeat(self.part_firsts[piece.row >> PART_SHIFT], piece.edges))


@dataclass(frozen=True)
class TimeOrder:
    borders: Blocks[Received[Values]]
    firsts: list[int]
    part_firsts: list[np.ndarray]

    @property
    def each(self) -> PieceTimes:
        return PieceTimes(self.borders.each, one_each(self.firsts), one_each(self.part_firsts))


@scoped
def order_by_time(
    runner: Runner, pieces: Blocks[Piece], types: list[int], graph: PackedGraph, parts: int
) -> TimeOrder:
    """`types` has each piece's edge type."""
    sampling, shape = Sampling(sum(graph.edge_counts), len(types)), (len(graph.edge_counts), parts)
    keys, seen, stored = runner.run(_find, HERE, pieces.each, one_each(types), sampling, shape)
    firsts = offsets_of([piece.edges for piece in seen])[:-1].tolist()
    samples = [_placed(piece.sample, first) for piece, first in zip(seen, firsts, strict=True)]
    ranges, sizes = runner.run(_route, keys.each, one_each(firsts), sampling.splitters(samples))
    ranks, places = offsets_of(sizes)[:-1].tolist(), offsets_of([piece.borders for piece in seen])
    borders = runner.run(_sort, ranges.each, one_each(ranks), places)
    part_firsts = list(offsets_of(stored.ravel())[:-1].reshape(shape))
    return TimeOrder(borders, firsts, [part_firsts[edge_type] for edge_type in types])


def _borders(piece: Piece) -> np.ndarray:
    if TIME not in (piece.carried or {}) or not (count := len(piece.column)):
        return np.zeros(0, np.int64)
    return np.r_[: piece.edges[0], max(piece.edges[0], count - piece.edges[-1]) : count]


def _find(
    block: Block, piece: Piece, edge_type: int, sampling: Sampling, shape: tuple[int, int]
) -> tuple[Kept[Values], Listed[_Seen], Summed[np.ndarray]]:
    """Also count the edges by type, then part."""
    stored, at = np.zeros(shape, np.int64), _borders(piece)
    stored[edge_type] = sum_by(piece.row >> PART_SHIFT, piece.edges, shape[1])
    rows = piece.row[np.searchsorted(np.cumsum(piece.edges), at, side="right")]
    times = (piece.carried or {}).get(TIME, at)[at]
    keys = np.column_stack(
        _Keys(np.full(len(at), edge_type), rows, times, piece.column[at] & ID_MASK, at)
    )
    seen = _Seen(len(piece.column), len(at), keys[sampling.pick(block.number, len(at))])
    return Kept(Values(keys)), Listed(seen), Summed(stored)


def _placed(keys: np.ndarray, first: int) -> np.ndarray:
    return np.asarray(keys + np.array([0, 0, 0, 0, first]))


def _route(
    keys: Values, first: int, splitters: np.ndarray
) -> tuple[Sent[_Keys], Summed[np.ndarray]]:
    placed, count = _placed(keys.value, first), len(splitters) + 1
    ranges = range_of(placed, splitters)
    return send(ranges, count, _Keys(*placed.T)), Summed(np.bincount(ranges, minlength=count))


def _sort(inbox: Received[_Keys], rank: int, places: np.ndarray) -> Sent[Values]:
    """Sorted, the border edges line up with the places that they had, piece after piece."""
    keys = inbox.rows()
    bounds = np.clip(places - rank, 0, len(keys.row))
    return Sent(bounds, Values(keys.position[sort_order(*keys)]))
