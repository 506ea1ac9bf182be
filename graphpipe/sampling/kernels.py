"""Compiled loops of the sampler.

A row is its owner's stretch of `indices`, and then any *pieces* that other parts store. A
*stretch* is a part, a start, and the range of that part's held-out positions that lie within it.
Rows are read as if those edges were not there.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import AHEAD, inline, kernel, mix, prefetch
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling.memory import int32_at, int64_at, prefetch_at, search, start_of

INDICES, WIDTH, MIRRORS, FIRST, OWNED, LOCALS, HELD, HELD_COUNT = range(8)
INDPTR, ROWS, HUB_ROWS, ROW_MIRRORS = range(8, 12)
FIELDS = 12
"""Of a part in `Csr.parts`: addresses and counts. The first six are for the columns' node type."""
PART, START, HELD_LOW, HELD_HIGH, KEPT, FIRST_PIECE, LAST_PIECE, TOTAL = range(8)
SPAN = 8
"""Of a row's *span*. The first four are its own stretch, and are all that a piece has."""
_UNIT = 2.0**-62
_TRIES = 8
"""For each edge that is wanted, before a row with hidden edges is scanned instead."""


class Csr(NamedTuple):
    """One edge type, over the parts that are at hand."""

    offsets: np.ndarray
    """Of the rows' node type."""
    parts: np.ndarray
    hubs: np.ndarray
    """The global ids of the split rows, ascending."""
    part_hubs: np.ndarray
    hub_pieces: np.ndarray
    """These two are bounds: of each part's hubs, and of each hub's pieces."""
    pieces: np.ndarray
    piece_starts: np.ndarray
    """The kept edges in all pieces before each."""


@inline
def _at(table: int, width: int, row: int, column: int) -> int:
    return int(int64_at(table + 8 * (row * width + column)))


@kernel
def spans_of(csr: Csr, places: np.ndarray) -> np.ndarray:
    """Take the places of owned vertices."""
    spans, parts, hubs = (
        np.empty((len(places), SPAN), np.int64),
        start_of(csr.parts),
        start_of(csr.hubs),
    )
    for i in range(len(places)):
        later = places[min(i + AHEAD, len(places) - 1)]
        prefetch_at(_at(parts, FIELDS, later >> ID_BITS, INDPTR) + 8 * (later & ID_MASK))
        part, row = places[i] >> ID_BITS, places[i] & ID_MASK
        indptr, held = _at(parts, FIELDS, part, INDPTR) + 8 * row, _at(parts, FIELDS, part, HELD)
        start, stop, count = (
            int64_at(indptr),
            int64_at(indptr + 8),
            _at(parts, FIELDS, part, HELD_COUNT),
        )
        low = search(held, 0, count, start, 8)
        high = search(held, low, min(count, low + stop - start), stop, 8)
        vertex, end, first, last = csr.offsets[part] + row, csr.part_hubs[part + 1], 0, 0
        hub = search(hubs, csr.part_hubs[part], end, vertex, 8)
        if hub < end and csr.hubs[hub] == vertex:
            first, last = csr.hub_pieces[hub], csr.hub_pieces[hub + 1]
        kept = stop - start - (high - low)
        spans[i, PART], spans[i, START], spans[i, KEPT] = part, start, kept
        spans[i, HELD_LOW], spans[i, HELD_HIGH] = low, high
        spans[i, FIRST_PIECE], spans[i, LAST_PIECE] = first, last
        spans[i, TOTAL] = kept + csr.piece_starts[last] - csr.piece_starts[first]
    return spans


@inline
def _in_stretch(parts: int, stretch: int, rank: int) -> int:
    """Return the place of a stretch's kept edge."""
    part, position = int64_at(stretch + 8 * PART), int64_at(stretch + 8 * START) + rank
    first, high = int64_at(stretch + 8 * HELD_LOW), int64_at(stretch + 8 * HELD_HIGH)
    low = first
    while low < high:
        middle = (low + high) >> 1
        if int64_at(_at(parts, FIELDS, part, HELD) + 8 * middle) - (middle - first) <= position:
            low = middle + 1
        else:
            high = middle
    return int(part << ID_BITS | position + low - first)


@inline
def _in_row(tables: tuple[int, int, int], span: int, rank: int) -> int:
    """The `tables` are the addresses of `parts`, `pieces` and `piece_starts`."""
    parts, pieces, starts = tables
    if rank < int64_at(span + 8 * KEPT):
        return _in_stretch(parts, span, rank)
    first, last = int64_at(span + 8 * FIRST_PIECE), int64_at(span + 8 * LAST_PIECE)
    rank += int64_at(starts + 8 * first) - int64_at(span + 8 * KEPT)
    piece = search(starts, first + 1, last, rank + 1, 8) - 1
    return _in_stretch(parts, pieces + 8 * KEPT * piece, rank - int64_at(starts + 8 * piece))


@inline
def _entry(parts: int, place: int) -> int:
    own = parts + 8 * FIELDS * (place >> ID_BITS)
    return int(int64_at(own + 8 * INDICES) + int64_at(own + 8 * WIDTH) * (place & ID_MASK))


@inline
def _neighbor(parts: int, place: int) -> int:
    """Return its global id, or -1 if the entry is out of range."""
    own, entry = parts + 8 * FIELDS * (place >> ID_BITS), _entry(parts, place)
    local = int32_at(entry) if int64_at(own + 8 * WIDTH) == 4 else int64_at(entry)
    if np.uint64(local) >= np.uint64(int64_at(own + 8 * LOCALS)):
        return -1
    beyond = local - int64_at(own + 8 * OWNED)
    is_owned = beyond >> 63
    mirror = int64_at(int64_at(own + 8 * MIRRORS) + 8 * (beyond & ~is_owned))
    return int(mirror & ~is_owned | (local + int64_at(own + 8 * FIRST)) & is_owned)


@kernel
def neighbors_at(parts: np.ndarray, places: np.ndarray) -> np.ndarray:
    found, table = np.empty(len(places), np.int64), start_of(parts)
    for i in range(len(places)):
        prefetch_at(_entry(table, places[min(i + 2 * AHEAD, len(places) - 1)]))
        found[i] = _neighbor(table, places[i])
    return found


@kernel
def rows_at(csr: Csr, places: np.ndarray) -> np.ndarray:
    """Return the global id of the row that holds each stored edge."""
    found, parts = np.empty(len(places), np.int64), start_of(csr.parts)
    for i in range(len(places)):
        part, position = places[i] >> ID_BITS, places[i] & ID_MASK
        row = (
            search(
                _at(parts, FIELDS, part, INDPTR), 1, _at(parts, FIELDS, part, ROWS), position + 1, 8
            )
            - 1
        )
        owned = csr.offsets[part + 1] - csr.offsets[part]
        found[i] = csr.offsets[part] + row
        if row >= owned:
            local = int64_at(_at(parts, FIELDS, part, HUB_ROWS) + 8 * (row - owned))
            found[i] = int64_at(_at(parts, FIELDS, part, ROW_MIRRORS) + 8 * (local - owned))
    return found


@inline
def _below(count: int, turn: int, seed: int) -> int:
    return min(int(mix(turn, seed) * _UNIT * count), count - 1)


@inline
def _is_hidden(hidden: int, count: int, neighbor: int) -> bool:
    at = search(hidden, 0, count, ~neighbor, 16)
    return bool(at < count and int64_at(hidden + 16 * at) == ~neighbor)


@inline
def _by_rejection(
    tables: tuple[int, int, int], span: int, seed: int, hidden: int, count: int, drawn: np.ndarray
) -> bool:
    """Draw until `drawn` is full of distinct, visible edges. Return False if that takes long."""
    size = 0
    for turn in range(_TRIES * len(drawn) + _TRIES):
        if size < len(drawn):
            place = _in_row(tables, span, _below(int64_at(span + 8 * TOTAL), turn, seed))
            is_new = True
            for other in range(size):
                is_new &= drawn[other] != place
            if is_new and not _is_hidden(hidden, count, _neighbor(tables[0], place)):
                drawn[size] = place
                size += 1
    return size == len(drawn)


@inline
def _by_lowest_keys(
    tables: tuple[int, int, int],
    span: int,
    seed: int,
    labor: bool,
    hidden: int,
    count: int,
    drawn: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Give each visible edge a random key, keep the lowest, and return how many those are.

    Under LABOR the key is the neighbour's, so rows agree. An edge's repeats lie side by side, and
    each gets a key of its own.
    """
    size, highest, previous, repeat = 0, 0, -1, 0
    for rank in range(int64_at(span + 8 * TOTAL) if len(drawn) else 0):
        place = _in_row(tables, span, rank)
        neighbor = _neighbor(tables[0], place)
        if neighbor < 0:
            drawn[0] = place  # For the caller to find, and name.
            return 1
        repeat = repeat + 1 if neighbor == previous else 0
        previous = neighbor
        key = mix(repeat << ID_BITS | neighbor if labor else ~rank, seed)
        if (size < len(drawn) or key < keys[highest]) and not _is_hidden(hidden, count, neighbor):
            at = size if size < len(drawn) else highest
            drawn[at], keys[at] = place, key
            size += at == size
            for other in range(size if size == len(drawn) else 0):
                highest = other if keys[other] > keys[highest] else highest
    return size


@kernel
def draw(
    csr: Csr, spans: np.ndarray, questions: np.ndarray, fanout: int, labor: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many edges each row gives, and their places.

    A question is a vertex and a seed. Those that follow it with `~neighbor` in place of a seed,
    ascending, hide its edges from those neighbours.
    """
    sizes, count = np.zeros(len(spans), np.int64), len(spans)
    for i in range(count):
        if questions[i, 1] >= 0:
            sizes[i] = spans[i, TOTAL] if fanout < 0 else min(spans[i, TOTAL], fanout)
    places, keys = np.empty(sizes.sum(), np.int64), np.empty(sizes.max() if count else 0, np.int64)
    tables, done = (start_of(csr.parts), start_of(csr.pieces), start_of(csr.piece_starts)), 0
    first_span, first_seed = start_of(spans), start_of(questions) + 8
    for i in range(count):
        size, total, seed = sizes[i], spans[i, TOTAL], questions[i, 1]
        span, hidden, hiding = first_span + 8 * SPAN * i, first_seed + 16 * (i + 1), 0
        while size and i + hiding + 1 < count and questions[i + hiding + 1, 1] < 0:
            hiding += 1
        if hiding or (labor and size < total):
            drawn, is_long = places[done : done + size], total > _TRIES * (size + hiding)
            if labor or not (is_long and _by_rejection(tables, span, seed, hidden, hiding, drawn)):
                size = _by_lowest_keys(tables, span, seed, labor, hidden, hiding, drawn, keys)
        else:
            ranks = np.uint64(done)
            for turn in range(size):  # Floyd's algorithm.
                rank = top = total - size + turn
                if size < total:
                    pick, taken = _below(top + 1, turn, seed), 0
                    for other in range(turn):
                        taken += places[ranks + np.uint64(other)] == pick
                    rank = top if taken else pick
                places[ranks + np.uint64(turn)] = rank
            for turn in range(size):
                at = ranks + np.uint64(turn)
                places[at] = _in_row(tables, span, places[at])
        sizes[i], done = size, done + size
    return sizes, places[:done]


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
            own = np.uint64(ids[i])
            is_new = int(slots[own]) >> 63
            place = slots[own] & ~is_new | count & is_new
            places[i], slots[own] = place, place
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
