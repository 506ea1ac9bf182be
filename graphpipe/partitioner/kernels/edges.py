"""Turn a chunk's edges, given as handles, into the arcs or the pins that the search sees."""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.blocks.packed import CLASSES, CLASSES_PER_DOUBLING, degree_class, dense_id, is_hub
from graphpipe.partitioner.hubs import goes_with_column, is_link

DEGREES = 2.0 ** (np.arange(CLASSES) / CLASSES_PER_DOUBLING)
_ROWS_PER_BLOCK = 16


@inline
def _is_sampled(row: np.ndarray, column: np.ndarray, block_size: int) -> bool:
    """Thin out the edges of vertices with very many, so that a row fits a block.

    Only the search for owners sees the sample. Loads and shards count every edge.
    """
    share = block_size // _ROWS_PER_BLOCK / DEGREES[max(degree_class(row), degree_class(column))]
    if share > 1:
        return True
    return bool(mix(mix(int(dense_id(row)), 0) + mix(int(dense_id(column)), 0), 0) / 2**62 < share)


@kernel
def as_arcs(
    rows: np.ndarray, columns: np.ndarray, table: np.ndarray, block_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the tails, heads and weights, and the vertex that each edge must stay with.

    The `table` is one of `partitioner.weights`.
    """
    tails, heads = np.empty(2 * len(rows), np.int64), np.empty(2 * len(rows), np.int64)
    weights, anchors, count = np.empty(2 * len(rows), np.float32), np.empty_like(rows), 0
    for edge in range(len(rows)):
        row, column = rows[edge], columns[edge]
        anchors[edge] = dense_id(column if goes_with_column(row, column) else row)
        tails[count] = heads[count + 1] = dense_id(row)
        heads[count] = tails[count + 1] = dense_id(column)
        at_hub = int(is_hub(row) | is_hub(column))
        weights[count] = weights[count + 1] = table[at_hub, degree_class(row), degree_class(column)]
        count += 2 * ((row != column) & _is_sampled(row, column, block_size))
    return tails[:count], heads[:count], weights[:count], anchors


@kernel
def as_pins(
    rows: np.ndarray, columns: np.ndarray, block_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the end that each edge starts with, the other, and three marks.

    They say whether the first is the column, whether it is a link, and whether it is sampled.
    """
    anchors, others = np.empty_like(rows), np.empty_like(rows)
    flipped, link, pinned = np.empty((3, len(rows)), np.bool_)
    for edge in range(len(rows)):
        row, column = rows[edge], columns[edge]
        flipped[edge], link[edge] = goes_with_column(row, column), is_link(row, column)
        anchors[edge] = dense_id(column if flipped[edge] else row)
        others[edge] = dense_id(row if flipped[edge] else column)
        pinned[edge] = _is_sampled(row, column, block_size)
    return anchors, others, flipped, link, pinned


@kernel
def without_fixed(
    rows: np.ndarray,
    columns: np.ndarray,
    held: np.ndarray,
    handles: np.ndarray,
    fixed: np.ndarray,
    turns: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Take out the edges that stay with a vertex whose part is `fixed`, and not -1.

    The ends are positions in `handles` and `fixed`. A link stays where it was `held`, but in one
    of so many `turns`. Returns the other edges, the part in which each must stay or -1, the edges
    taken out by end, and the ends and parts of the pins that cannot move.
    """
    rest, stays = np.empty(len(rows), np.int64), np.empty(len(rows), np.int16)
    ends, parts = np.empty(2 * len(rows), np.int32), np.empty(2 * len(rows), np.int16)
    anchored, last, left, pins = np.zeros(len(fixed), np.int64), fixed.copy(), 0, 0
    for edge in range(len(rows)):
        row, column = rows[edge], columns[edge]
        if is_link(handles[row], handles[column]):
            moves = mix(mix(handles[row], seed), handles[column]) % turns == 0
            part = -1 if moves else held[edge]
            rest[left], stays[left], left = edge, part, left + 1
        else:
            anchor = column if goes_with_column(handles[row], handles[column]) else row
            part = fixed[anchor]
            anchored[anchor] += part >= 0
            rest[left], stays[left], left = edge, part, left + (part < 0)
        for end in (row, column):
            if part >= 0 and part != last[end] and part != fixed[end]:
                ends[pins], parts[pins], last[end], pins = end, part, part, pins + 1
    return rest[:left], stays[:left], anchored, ends[:pins], parts[:pins]
