"""Build a block's CSR, and contract its rows."""

import numpy as np

from graphpipe.arrays.compiled import AHEAD, inline, kernel, prefetch


@inline
def _divided(value: int, divisor: int, inverse: float) -> tuple[int, int]:
    """As `divmod` for a value below 2**48, and several times as fast."""
    quotient = int((value + 0.5) * inverse)
    return quotient, value - quotient * divisor


@kernel
def by_tail(
    tails: np.ndarray, heads: np.ndarray, weights: np.ndarray, blocks: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Group arcs by their tail's block. Returns the bounds, and the columns of `Arcs`."""
    bounds, inverse = np.zeros(blocks + 1, np.int64), 1 / blocks
    for tail in tails:
        bounds[_divided(tail, blocks, inverse)[1] + 1] += 1
    for block in range(blocks):
        bounds[block + 1] += bounds[block]
    cursor, rows = bounds.copy(), np.empty(len(tails), np.int32)
    others, moved = np.empty(len(tails), np.int64), np.empty_like(weights)
    for i in range(len(tails)):
        position, home = _divided(tails[i], blocks, inverse)
        at = np.uint64(cursor[home])
        cursor[home] += 1
        rows[at], others[at] = position, heads[i]
        if len(weights):
            moved[at] = weights[i]
    return bounds, rows, others, moved


@kernel
def by_home(heads: np.ndarray, blocks: int) -> tuple[np.ndarray, int]:
    """Return keys that order dense ids by block, and the bits below that for their position."""
    last, bits, inverse = 0, 0, 1 / blocks
    for head in heads:
        last = max(last, head)
    while last // blocks >> bits:
        bits += 1
    keys = np.empty(len(heads), np.int64)
    for i in range(len(heads)):
        position, home = _divided(heads[i], blocks, inverse)
        keys[i] = home << bits | position
    return keys, bits


@kernel
def build_csr(
    order: np.ndarray,
    keys: np.ndarray,
    bits: int,
    rows: np.ndarray,
    weights: np.ndarray,
    count: int,
    blocks: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Merge arcs into rows, given their `order` by head and the sorted `keys` of `by_home`.

    Returns the first six fields of `Csr`. Each loop does little, so that its cache misses overlap.
    """
    cursor = np.zeros(count + 1, np.int32)
    for row in rows:
        cursor[row + 1] += 1
    for row in range(count):
        cursor[row + 1] += cursor[row]
    places, end = np.empty(len(rows), np.int32), len(rows) - 1
    for i in range(len(rows)):
        prefetch(rows, order[min(i + 2 * AHEAD, end)])
        places[i] = rows[np.uint64(order[i])]
    for i in range(len(rows)):
        row = np.uint32(places[i])
        places[i] = cursor[row]
        cursor[row] += 1
    given = np.empty_like(weights)
    for i in range(len(weights)):
        prefetch(given, places[min(i + AHEAD, end)])
        prefetch(weights, order[min(i + AHEAD, end)])
        given[np.uint32(places[i])] = weights[np.uint64(order[i])]
    columns, ghosts = np.empty(len(rows), np.int32), np.empty(len(rows) + 1, np.int64)
    known, last = 0, -1
    for i in range(len(rows)):
        prefetch(columns, places[min(i + 2 * AHEAD, end)])
        ghosts[known] = keys[i]
        known += keys[i] != last
        columns[np.uint32(places[i])], last = known - 1, keys[i]
    homes = places[:known]
    for ghost in range(known):
        homes[ghost] = ghosts[ghost] >> bits
        ghosts[ghost] = (ghosts[ghost] & (1 << bits) - 1) * blocks + homes[ghost]

    indptr, used, start = np.zeros(count + 1, np.int64), 0, 0
    for row in range(count):
        last, total = -1, 0.0
        for arc in range(start, cursor[row]):
            is_new, last = columns[arc] != last, columns[arc]
            used += is_new
            columns[used - 1] = last
            if len(given):
                total = given[arc] + (0.0 if is_new else total)
                given[used - 1] = total
        indptr[row + 1], start = used, cursor[row]
    # The graph is symmetric, so the rows that touch a block are that block's ghosts from here.
    touched, bounds = np.empty(used, np.int32), np.zeros(blocks + 1, np.int64)
    for arc in range(used):
        prefetch(homes, columns[min(arc + 2 * AHEAD, end)])
        touched[arc] = homes[np.uint32(columns[arc])]
    for row in range(count):
        last = -1
        for arc in range(indptr[row], indptr[row + 1]):
            bounds[touched[arc] + 1] += touched[arc] != last
            last = touched[arc]
    for block in range(blocks):
        bounds[block + 1] += bounds[block]
    send, ends = np.empty(bounds[-1], np.int32), bounds.copy()
    for row in range(count):
        last = -1
        for arc in range(indptr[row], indptr[row + 1]):
            ends[touched[arc]] += touched[arc] != last
            last = touched[arc]
            send[ends[last] - 1] = row
    merged = given[:used].astype(np.float32)
    return indptr, columns[:used].copy(), merged, ghosts[:known].copy(), send, bounds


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
        prefetch(labels, columns[min(arc + stop - start, len(columns) - 1)])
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
