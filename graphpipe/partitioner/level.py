"""One level of the hierarchy: a weighted symmetric graph, cut into CSR blocks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import sorted_with_order
from graphpipe.blocks.exchange import Block, Blocks, Kept, Received, Sent, Summed
from graphpipe.blocks.packed import ids_of
from graphpipe.blocks.records import R, take
from graphpipe.limits import ID_MASK, MAX_BLOCK_ROWS, require_at_most
from graphpipe.partitioner.kernels.csr import build_csr, by_home, by_tail, row_sums

TO_GHOSTS = "send", "send_bounds", "loads"
"""The fields of `Csr` that a step needs to tell the neighbours of its vertices."""
_NONE = np.zeros(0, np.float32)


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
    row: np.ndarray
    """The tail's position in the receiving block."""
    head: np.ndarray
    """A dense id."""
    weight: np.ndarray | None = None


@dataclass(frozen=True)
class Level:
    csr: Blocks[Csr]
    vertices: int
    arcs: int
    volume: int

    @property
    def blocks(self) -> int:
        return self.csr.count

    @property
    def without_arcs(self) -> Csr:
        """As an argument, gives each block what it needs to tell its neighbours."""
        return self.csr.only(*TO_GHOSTS, "indptr", "volume")

    @property
    def without_ghosts(self) -> Csr:
        """As an argument, gives each block its vertices and arcs."""
        return self.csr.only("indptr", "columns", "weights", "loads", "volume")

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
    bounds, *columns = by_tail(tails, heads, _NONE if weights is None else weights, blocks)
    return Sent(bounds, Arcs(*columns[: 2 if weights is None else 3]))


def build_block(inbox: Received[Arcs], loads: np.ndarray, blocks: int) -> Csr:
    """Build a block from the arcs that were sent to it."""
    rows, heads, given = inbox.rows()
    require_at_most(max(len(loads), len(rows)), MAX_BLOCK_ROWS, "rows in one block")
    keys, span = by_home(heads, blocks)
    del heads
    order, keys = sorted_with_order(keys)
    arrays = build_csr(
        order, keys, span, rows, _NONE if given is None else given, len(loads), blocks
    )
    indptr, _, weights, *_ = arrays
    return Csr(*arrays, loads, np.diff(indptr) if given is None else row_sums(indptr, weights))
