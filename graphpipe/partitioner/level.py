"""One level of the hierarchy: a weighted symmetric graph, cut into CSR blocks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import sort_order
from graphpipe.blocks.exchange import Block, Blocks, Kept, Received, Sent, Summed, send
from graphpipe.blocks.packed import ids_of, locate
from graphpipe.blocks.records import R, joined, take
from graphpipe.limits import ID_BITS, ID_MASK, MAX_BLOCK_ROWS, require_at_most
from graphpipe.partitioner.kernels.csr import build_csr, by_home, row_sums, unpack_arcs

_LOW_BITS = 63 - ID_BITS
"""Of an arc's row, which share a word with its head. Any above them travel in `high`."""


class Csr(NamedTuple):
    indptr: np.ndarray
    columns: np.ndarray
    """Positions in `ghosts`."""
    weights: np.ndarray
    """Whole numbers, so that their sums do not depend on the order of adding."""
    ghosts: np.ndarray
    """The dense ids of the block's distinct neighbours, by their block."""
    send: np.ndarray
    """The rows that are ghosts of each block, one block after another."""
    send_bounds: np.ndarray
    loads: np.ndarray
    """A column per balanced quantity. The first counts original vertices."""
    volume: np.ndarray

    @property
    def arcs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As the kernels take them."""
        return self.indptr, self.columns, self.weights

    def ids(self, block: Block) -> np.ndarray:
        return ids_of(block.number, block.blocks, len(self.loads))

    def to_ghosts(self, rows: R) -> Sent[R]:
        """Send a row per vertex to its neighbours' blocks, where they line up with `ghosts`."""
        return Sent(self.send_bounds, take(rows, self.send))


class Arcs(NamedTuple):
    pair: np.ndarray
    """The tail's position in the receiving block, above the head's dense id."""
    weight: np.ndarray | None = None
    high: np.ndarray | None = None


@dataclass(frozen=True)
class Level:
    csr: Blocks[Csr]
    vertices: int
    arcs: int
    volume: int

    @property
    def blocks(self) -> int:
        return self.csr.count

    @classmethod
    def of(cls, built: tuple[Blocks[Csr], np.ndarray]) -> "Level":
        """Make a level from the results of a step that returns `as_level`."""
        return cls(built[0], *map(int, built[1]))


Built = tuple[Kept[Csr], Summed[np.ndarray]]


def as_level(csr: Csr) -> Built:
    return Kept(csr), Summed(np.array([len(csr.loads), len(csr.columns), csr.volume.sum()]))


def send_arcs(
    tails: np.ndarray, heads: np.ndarray, weights: np.ndarray | None, blocks: int
) -> Sent[Arcs]:
    require_at_most(int(heads.max(initial=0)) + 1, ID_MASK + 1, "dense ids")
    (home, position), high = locate(tails, blocks), None
    if position.max(initial=0) >> _LOW_BITS:
        high = (position >> _LOW_BITS).astype(np.int32)
        position &= (1 << _LOW_BITS) - 1
    return send(home, blocks, Arcs(position << ID_BITS | heads, weights, high))


def _all_arcs(inbox: Received[Arcs]) -> Arcs:
    batches = list(inbox.by_sender())
    if any(arcs.high is not None for arcs in batches):
        batches = [
            arcs._replace(high=np.zeros(len(arcs.pair), np.int32)) if arcs.high is None else arcs
            for arcs in batches
        ]
    return joined(batches)


def build_block(inbox: Received[Arcs], loads: np.ndarray, blocks: int) -> Csr:
    """Build a block from the arcs that were sent to it."""
    pairs, given, high = _all_arcs(inbox)
    require_at_most(max(len(loads), len(pairs)), MAX_BLOCK_ROWS, "rows in one block")
    order, weighted = sort_order(by_home(pairs, blocks)), given is not None
    weights = np.ones(len(order)) if given is None else given.take(order).astype(np.float64)
    rows, neighbors, homes = unpack_arcs(pairs.take(order), blocks)
    if high is not None:
        rows |= high[order] << _LOW_BITS
    del order, pairs, given
    indptr, columns, weights, ghosts, touches = build_csr(
        rows, neighbors, homes, weights, len(loads)
    )
    # The graph is symmetric, so the rows that touch a block are that block's ghosts from here.
    touches.sort()
    weights = weights.astype(np.float32)
    return Csr(
        indptr=indptr,
        columns=columns,
        weights=weights if weighted else weights[:0].copy(),
        ghosts=ghosts.copy(),
        send=touches.astype(np.int32),
        send_bounds=np.searchsorted(touches, np.arange(blocks + 1) << 32),
        loads=loads,
        volume=row_sums(indptr, weights),
    )
