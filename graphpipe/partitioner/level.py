"""One level of the hierarchy: a weighted symmetric graph, cut into CSR blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import Arrays, joined, sort_order
from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.packed import locate
from graphpipe.limits import ID_BITS, ID_MASK, MAX_BLOCK_ROWS, require_at_most
from graphpipe.partitioner.kernels.csr import build_csr, row_sums

_LOW_BITS = 63 - ID_BITS
"""Of an arc's row, which share a word with its head. Any above them travel in `high`."""


@dataclass(frozen=True)
class Level:
    """A block holds `indptr`, `columns` and `weights`, and each vertex's `loads` and `volume`.

    `loads` has a column per balanced quantity; the first counts original vertices.
    Columns index `ghosts`, the dense ids of the block's distinct neighbours.
    Weights are whole numbers, so their sums do not depend on the order of adding.
    """

    data: Dataset
    vertices: int
    arcs: int
    volume: int

    @property
    def blocks(self) -> int:
        return self.data.writers

    @classmethod
    def of(cls, data: Dataset, sums: np.ndarray) -> "Level":
        """Make a level from the summed results of `save_block`."""
        return cls(data, *map(int, sums))


def csr(block: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return block["indptr"], block["columns"], block["weights"]


def share(number: int, block: Arrays, values: np.ndarray, mail: Dataset) -> np.ndarray:
    """Send a value per vertex to just the blocks that have the vertex as a neighbour."""
    sent = values.take(block["send"])
    mail.send_grouped(number, block["send_bounds"], value=sent)
    return sent


def shared(number: int, mail: Dataset) -> np.ndarray:
    """Return the value of each of a block's ghosts."""
    return mail.receive(number)["value"]


def send_arcs(
    writer: int,
    tails: np.ndarray,
    heads: np.ndarray,
    weights: np.ndarray | None,
    blocks: int,
    mail: Dataset,
) -> None:
    home, position = locate(tails, blocks)
    require_at_most(int(heads.max(initial=0)) + 1, ID_MASK + 1, "dense ids")
    columns = {} if weights is None else {"weight": weights}
    if position.max(initial=0) >> _LOW_BITS:
        columns["high"] = (position >> _LOW_BITS).astype(np.int32)
        position &= (1 << _LOW_BITS) - 1
    mail.send(writer, home, blocks, pair=position << ID_BITS | heads, **columns)


def save_block(
    number: int, data: Dataset, arcs: Sequence[Dataset], loads: np.ndarray
) -> np.ndarray:
    """Build a block from the arcs mailed to it, and return its vertices, arcs and volume."""
    letters = [letter for mail in arcs for letter in mail.letters(number)]
    if any("high" in letter for letter in letters):
        letters = [{"high": np.zeros(len(own["pair"]), np.int32)} | own for own in letters]
    inbox = joined(letters)
    del letters
    require_at_most(max(len(loads), len(inbox["pair"])), MAX_BLOCK_ROWS, "rows in one block")
    order = sort_order(*locate(inbox["pair"] & ID_MASK, data.writers))
    pairs, weighted = inbox.pop("pair")[order], "weight" in inbox
    weights = inbox.pop("weight")[order].astype(np.float64) if weighted else np.ones(len(order))
    rows, neighbors = (pairs >> ID_BITS).astype(np.int32), pairs & ID_MASK
    if "high" in inbox:
        rows |= inbox.pop("high")[order] << _LOW_BITS
    del order, pairs
    homes = locate(neighbors, data.writers)[0].astype(np.int32)
    indptr, columns, weights, ghosts, touches = build_csr(
        rows, neighbors, homes, weights, len(loads)
    )
    # The graph is symmetric, so the rows that touch a block are that block's ghosts from here.
    touches.sort()
    weights = weights.astype(np.float32)
    volume = row_sums(indptr, weights)
    data.save(
        number,
        indptr=indptr,
        columns=columns,
        weights=weights if weighted else weights[:0],
        ghosts=ghosts.copy(),
        send=touches.astype(np.int32),
        send_bounds=np.searchsorted(touches, np.arange(data.writers + 1) << 32),
        loads=loads,
        volume=volume,
    )
    return np.array([len(loads), len(columns), volume.sum()])
