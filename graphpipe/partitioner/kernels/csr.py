"""Build a block's CSR, and contract its rows."""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel
from graphpipe.limits import ID_BITS, ID_MASK


@kernel
def by_home(pairs: np.ndarray, blocks: int) -> np.ndarray:
    """Return keys that order arcs by their head's block, and then by its position there."""
    last = 0
    for pair in pairs:
        last = max(last, pair & ID_MASK)
    keys, span = np.empty(len(pairs), np.int64), last // blocks + 1
    for i in range(len(pairs)):
        head = np.uint64(pairs[i] & ID_MASK)  # Unsigned division is the quicker.
        position = np.int64(head // np.uint64(blocks))
        keys[i] = (np.int64(head) - position * blocks) * span + position
    return keys


@kernel
def unpack_arcs(pairs: np.ndarray, blocks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each arc's row, its head, and the head's block."""
    rows, homes = np.empty(len(pairs), np.int32), np.empty(len(pairs), np.int32)
    heads = np.empty(len(pairs), np.int64)
    for i in range(len(pairs)):
        rows[i], heads[i] = pairs[i] >> ID_BITS, pairs[i] & ID_MASK
        homes[i] = np.uint64(heads[i]) % np.uint64(blocks)
    return rows, heads, homes


@kernel
def build_csr(
    rows: np.ndarray, neighbors: np.ndarray, homes: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Merge arcs, sorted by the neighbour's block and id, into rows.

    Returns `indptr`, `columns`, `weights`, the distinct neighbours that columns index, and
    `block << 32 | row` for each block in which a row has a neighbour.
    """
    indptr = np.zeros(count + 1, np.int64)
    last = np.full((count, 2), -1, np.int32)
    ghosts, touches = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    known = touched = 0
    for i in range(len(rows)):
        row = rows[i]
        if known == 0 or ghosts[known - 1] != neighbors[i]:
            ghosts[known] = neighbors[i]
            known += 1
        if last[row, 0] != known:
            last[row, 0] = known
            indptr[row + 1] += 1
            if last[row, 1] != homes[i]:
                last[row, 1] = homes[i]
                touches[touched] = np.int64(homes[i]) << 32 | row
                touched += 1
    for row in range(count):
        last[row, 0], last[row, 1] = -1, indptr[row] - 1
        indptr[row + 1] += indptr[row]

    columns, sums = np.empty(indptr[count], np.int32), np.zeros(indptr[count], np.float64)
    ghost = 0
    for i in range(len(rows)):
        row = rows[i]
        if ghosts[ghost] != neighbors[i]:
            ghost += 1
        if last[row, 0] != ghost:
            last[row, 0] = ghost
            last[row, 1] += 1
            columns[last[row, 1]] = ghost
        sums[last[row, 1]] += weights[i]
    return indptr, columns, sums, ghosts[:known], touches[:touched]


@inline
def make_table(indptr: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return scratch space for `sum_by_label`, large enough for the longest row."""
    size = 16
    for row in range(len(indptr) - 1):
        while size < 2 * (indptr[row + 1] - indptr[row]):
            size *= 2
    return np.full(size, -1, np.int64), np.zeros(size, np.float64), np.empty(size, np.int64)


@inline
def sum_by_label(
    start: int,
    stop: int,
    columns: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
    slots: np.ndarray,
) -> int:
    """Add up a row's weights by label in a hash table, and return how many `slots` it used.

    The caller resets the `keys` of those slots to -1.
    """
    mask = 15
    while mask + 1 < 2 * (stop - start):
        mask = 2 * mask + 1
    for arc in range(start, stop):  # On their own, these loads overlap their cache misses.
        slots[arc - start] = labels[columns[arc]]
    used = 0
    for arc in range(start, stop):
        label = slots[arc - start]
        slot = ((label * 0x2545F4914F6CDD1D) >> 36) & mask
        while keys[slot] != label and keys[slot] != -1:
            slot = (slot + 1) & mask
        if keys[slot] == -1:
            keys[slot], sums[slot] = label, 0.0
            slots[used] = slot
            used += 1
        sums[slot] += weights[arc]
    return used


@kernel
def contract_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    parents: np.ndarray,
    ghost_parents: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arcs between different parents, merged within each row."""
    keys, sums, slots = make_table(indptr)
    tails, heads = np.empty(len(columns), np.int64), np.empty(len(columns), np.int64)
    merged = np.empty(len(columns), np.float64)
    count = 0
    for row in range(len(parents)):
        start, stop = indptr[row], indptr[row + 1]
        for i in range(
            sum_by_label(start, stop, columns, weights, ghost_parents, keys, sums, slots)
        ):
            slot = slots[i]
            if keys[slot] != parents[row]:
                tails[count], heads[count], merged[count] = parents[row], keys[slot], sums[slot]
                count += 1
            keys[slot] = -1
    return tails[:count], heads[:count], merged[:count]


@kernel
def row_sums(indptr: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(indptr) - 1, np.int64)
    for row in range(len(sums)):
        for arc in range(indptr[row], indptr[row + 1]):
            sums[row] += np.int64(weights[arc])
    return sums
