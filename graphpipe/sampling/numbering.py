"""Number a batch's vertices, and put an epoch's seeds in a random order."""

import numpy as np

from graphpipe.arrays.compiled import AHEAD, inline, kernel, mix, prefetch


@kernel
def relabel(known: np.ndarray, ids: np.ndarray, vertices: int) -> tuple[np.ndarray, np.ndarray]:
    """Append the new `ids` to the `known`, and return those and where each id stands.

    Ids are below `vertices`. Where those are few, each has a slot of its own.
    """
    most, count = len(known) + len(ids), len(known)
    everyone, places = np.empty(most + 1, np.int64), np.empty(len(ids), np.int64)
    everyone[:count] = known
    if vertices <= 8 * most < 2**31:
        slots = np.full(vertices, -1, np.int32)
        for i in range(count - 1, -1, -1):
            slots[known[i]] = i
        for i in range(len(ids)):
            key = np.uint64(ids[i])
            is_new = int(slots[key]) >> 63
            place = slots[key] & ~is_new | count & is_new
            places[i], slots[key] = place, place
            everyone[np.uint64(count)] = ids[i]
            count -= is_new
        return everyone[:count], places
    bits = 4
    while 1 << bits < most + (most >> 1):
        bits += 1
    table, mask = np.full(2 << bits, -1, np.int64), (2 << bits) - 1
    for i in range(most):
        at = i - len(known)
        if at + AHEAD >= 0 and at + AHEAD < len(ids):
            prefetch(table, _slot(ids[at + AHEAD], bits))
        vertex = known[i] if at < 0 else ids[at]
        slot = _slot(vertex, bits)
        while table[slot] >= 0 and table[slot] != vertex:
            slot = (slot + 2) & mask
        if table[slot] < 0:
            table[slot], table[slot + 1] = vertex, i if at < 0 else count
            everyone[count] = vertex
            count += at >= 0
        if at >= 0:
            places[at] = table[slot + 1]
    return everyone[:count], places


@inline
def _slot(vertex: int, bits: int) -> int:
    return (
        int(np.int64(np.uint64(vertex) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)))
        << 1
    )


@kernel
def shuffled(start: int, stop: int, count: int, seed: int) -> np.ndarray:
    """Return a range of a random permutation of `count`, which is never held whole.

    It is a Feistel network, applied again until the result is in range. Past its end comes another.
    """
    half = 1
    while 1 << 2 * half < count:
        half += 1
    result, left = np.empty(stop - start, np.int64), np.arange(stop - start)
    mask, keys, size = (1 << half) - 1, np.empty(stop - start, np.int64), stop - start
    for i in range(size):
        lap, result[i] = divmod(start + i, count)
        keys[i] = seed + 6 * lap
    values = result.copy()
    while size:  # All take each turn together, in vector registers.
        for turn in range(6):
            for i in range(size):
                low = values[i] & mask
                values[i] = low << half | ((values[i] >> half) ^ mix(low, keys[i] + turn) & mask)
        tried, size = size, 0
        for i in range(tried):
            result[left[i]], is_outside = values[i], values[i] >= count
            values[size], keys[size], left[size] = values[i], keys[i], left[i]
            size += is_outside
    return result
