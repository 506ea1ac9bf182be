"""Compiled loops of the sampler.

`held` lists, ascending, the positions of a part's held-out edges. Rows are read as if those
were not there.
"""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix

HERE = -1


@inline
def _kept_before(position: int, held: np.ndarray) -> int:
    return position - int(np.searchsorted(held, position)) if len(held) else position


@inline
def _position_of_kept(rank: int, held: np.ndarray) -> int:
    low, high = 0, len(held)
    while low < high:
        middle = (low + high) >> 1
        if held[middle] - middle <= rank:
            low = middle + 1
        else:
            high = middle
    return rank + low


@kernel
def kept_lengths(indptr: np.ndarray, held: np.ndarray, rows: np.ndarray) -> np.ndarray:
    lengths = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        lengths[i] = _kept_before(indptr[row + 1], held) - _kept_before(indptr[row], held)
    return lengths


@kernel
def kept_positions(
    indptr: np.ndarray, held: np.ndarray, rows: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    positions = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        positions[i] = _position_of_kept(_kept_before(indptr[row], held) + offsets[i], held)
    return positions


@inline
def _draw(total: int, seed: int, drawn: np.ndarray) -> None:
    """Fill `drawn` with distinct numbers below `total`, uniformly, by Floyd's algorithm."""
    count = len(drawn)
    for i in range(count):
        drawn[i] = top = total - count + i
        if count < total:
            pick, j = mix(i, seed) % (top + 1), 0
            while j < i and drawn[j] != pick:
                j += 1
            if j == i:
                drawn[i] = pick


@kernel
def draw_ranks(totals: np.ndarray, seeds: np.ndarray, fanout: int) -> np.ndarray:
    """Draw up to `fanout` from each of some stretches that lie end to end."""
    sizes = totals.copy() if fanout < 0 else np.minimum(totals, fanout)
    ranks, done, start = np.empty(sizes.sum(), np.int64), 0, 0
    for i in range(len(totals)):
        _draw(totals[i], seeds[i], ranks[done : done + sizes[i]])
        for edge in range(done, done + sizes[i]):
            ranks[edge] += start
        done, start = done + sizes[i], start + totals[i]
    return ranks


@kernel
def kept_runs(
    indptr: np.ndarray, held: np.ndarray, indices: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return the offset in each row at which its entries of one column start, and their count."""
    runs = np.empty((len(rows), 2), np.int64)
    for i, row in enumerate(rows):
        start, entries = indptr[row], indices[indptr[row] : indptr[row + 1]]
        first = _kept_before(start + np.searchsorted(entries, columns[i]), held)
        last = _kept_before(start + np.searchsorted(entries, columns[i] + 1), held)
        runs[i, 0], runs[i, 1] = first - _kept_before(start, held), max(last - first, 0)
    return runs


@kernel
def sample_rows(
    indptr: np.ndarray,
    held: np.ndarray,
    piece_rows: np.ndarray,
    piece_parts: np.ndarray,
    piece_starts: np.ndarray,
    rows: np.ndarray,
    seeds: np.ndarray,
    fanout: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw up to `fanout` edges from each owned row, with its pieces elsewhere laid after it.

    Returns, for each edge, which request it answers, and either `HERE` and its position, or
    another part and its offset in that part's piece.
    """
    spans = np.empty((len(rows), 6), np.int64)
    count = 0
    for i, row in enumerate(rows):
        start = _kept_before(indptr[row], held)
        own = _kept_before(indptr[row + 1], held) - start
        first, last = np.searchsorted(piece_rows, row), np.searchsorted(piece_rows, row + 1)
        total = own + piece_starts[last] - piece_starts[first]
        size = total if fanout < 0 else min(total, fanout)
        spans[i, 0], spans[i, 1], spans[i, 2] = start, own, first
        spans[i, 3], spans[i, 4], spans[i, 5] = last, total, size
        count += size
    which, parts = np.empty(count, np.int64), np.full(count, HERE, np.int64)
    places = np.empty(count, np.int64)
    done = 0
    for i in range(len(rows)):
        start, own, first, last, total, size = spans[i]
        _draw(total, seeds[i], places[done : done + size])
        for edge in range(done, done + size):
            which[edge] = i
            if places[edge] < own:
                places[edge] = _position_of_kept(start + places[edge], held)
            else:
                target = piece_starts[first] + places[edge] - own
                piece = first + np.searchsorted(piece_starts[first:last], target + 1) - 1
                parts[edge], places[edge] = piece_parts[piece], target - piece_starts[piece]
        done += size
    return which, parts, places


@kernel
def relabel(known: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Append the new `ids` to the `known`, and return those and where each id stands."""
    mask = 15
    while mask < 2 * (len(known) + len(ids)):
        mask = 2 * mask + 1
    table = np.full(mask + 1, -1, np.int64)
    everyone, places = np.empty(len(known) + len(ids), np.int64), np.empty(len(ids), np.int64)
    count = 0
    for i in range(len(everyone)):
        vertex = known[i] if i < len(known) else ids[i - len(known)]
        slot = mix(vertex, 0) & mask
        while table[slot] >= 0 and everyone[table[slot]] != vertex:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = count
        if table[slot] == count or i < len(known):
            everyone[count] = vertex
            count += 1
        if i >= len(known):
            places[i - len(known)] = table[slot]
    return everyone[:count], places


@kernel
def shuffled(start: int, stop: int, count: int, seed: int) -> np.ndarray:
    """Return a stretch of a random permutation of `count`, which is never held whole.

    It is a Feistel network, applied again until the result is in range.
    """
    half = 1
    while 1 << 2 * half < count:
        half += 1
    mask, result = (1 << half) - 1, np.empty(stop - start, np.int64)
    for i in range(stop - start):
        value = start + i
        while True:
            for turn in range(6):
                low = value & mask
                value = low << half | ((value >> half) ^ mix(low, seed + turn) & mask)
            if value < count:
                break
        result[i] = value
    return result
