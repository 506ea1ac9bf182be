"""Search within rows, and within all pieces of a split one: by time, and for a neighbour."""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling.kernels import (
    FIRST_PIECE,
    HELD,
    HELD_COUNT,
    HELD_HIGH,
    HELD_LOW,
    INDPTR,
    KEPT,
    LAST_PIECE,
    PART,
    SPAN,
    START,
    TIMES,
    TOTAL,
    MappedCsr,
    field,
    neighbor_at,
    pieces_of,
    place_in_range,
    range_of,
)
from graphpipe.sampling.memory import int64_at, search, start_of


@inline
def _time_at(parts: int, place: int) -> int:
    return int(int64_at(field(parts, place >> ID_BITS, TIMES) + 8 * (place & ID_MASK)))


@kernel
def before(
    csr: MappedCsr, spans: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut each row where its time begins. Return new `spans`, `pieces` and `piece_starts`."""
    count = (spans[:, LAST_PIECE] - spans[:, FIRST_PIECE]).sum()
    cut, pieces = spans.copy(), np.empty((count, KEPT), np.int64)
    starts, parts, done = np.zeros(count + 1, np.int64), start_of(csr.parts), 0
    for i in range(len(spans)):
        span, cut[i, FIRST_PIECE], cut[i, TOTAL] = start_of(spans) + 8 * SPAN * i, done, 0
        for piece in range(spans[i, FIRST_PIECE] - 1, spans[i, LAST_PIECE]):
            row_range, high = range_of(
                span, start_of(csr.pieces), start_of(csr.piece_starts), piece
            )
            low = 0
            while low < high:
                middle = (low + high) >> 1
                if _time_at(parts, place_in_range(parts, row_range, middle)) < times[i]:
                    low = middle + 1
                else:
                    high = middle
            cut[i, TOTAL] += low
            if row_range == span:
                cut[i, KEPT] = low
            else:
                for column in range(KEPT):
                    pieces[done, column] = csr.pieces[piece, column]
                starts[done + 1], done = starts[done] + low, done + 1
        cut[i, LAST_PIECE] = done
    return cut, pieces, starts


@kernel
def latest(csr: MappedCsr, spans: np.ndarray, fanout: int) -> tuple[np.ndarray, np.ndarray]:
    """Return as `drawing.draw` does. Among equal times, the higher global id is the later."""
    sizes = np.minimum(spans[:, TOTAL], fanout)
    places, parts, done = np.empty(sizes.sum(), np.int64), start_of(csr.parts), 0
    taken, pieces = np.empty(len(csr.parts) + 1, np.int64), start_of(csr.pieces)
    for i in range(len(spans)):
        span, piece = start_of(spans) + 8 * SPAN * i, spans[i, FIRST_PIECE] - 1
        taken[: spans[i, LAST_PIECE] - piece] = 0
        for _ in range(sizes[i]):
            best, highest = -1, (0, 0)
            for at in range(spans[i, LAST_PIECE] - piece):
                row_range, kept = range_of(span, pieces, start_of(csr.piece_starts), piece + at)
                if taken[at] < kept:
                    place = place_in_range(parts, row_range, kept - 1 - taken[at])
                    key = _time_at(parts, place), neighbor_at(parts, place)
                    if best < 0 or key > highest:
                        best, highest, places[done] = at, key, place
            taken[best] += 1
            done += 1
    return sizes, places


@inline
def _as_local(vertex: int, first: int, stop: int) -> int:
    """Return a key in the order of a part's local ids, where the owned vertices come first."""
    return vertex - (1 << ID_BITS) * (first <= vertex < stop)


@inline
def _lists(parts: int, start: int, stop: int, neighbor: int, first: int, last: int) -> bool:
    """Search the places from `start`, in a part that owns the global ids from `first`.

    Only an edge that is found is looked up among the held-out ones, since few are.
    """
    count, wanted = stop - start, _as_local(neighbor, first, last)
    while count > 1:
        half = count >> 1
        start += half & _as_local(neighbor_at(parts, start + half - 1), first, last) - wanted >> 63
        count -= half
    while start < stop and neighbor_at(parts, start) == neighbor:
        held = field(parts, start >> ID_BITS, HELD)
        size = field(parts, start >> ID_BITS, HELD_COUNT)
        at = search(held, 0, size, start & ID_MASK, 8)
        if at == size or int64_at(held + 8 * at) != start & ID_MASK:
            return True
        start += 1
    return False


@kernel
def have(
    csr: MappedCsr,
    rows: np.ndarray,
    neighbors: np.ndarray,
    piece_parts: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """`rows` are places. `piece_parts` store the pieces. `offsets` are of the neighbours' type."""
    found, parts = np.zeros(len(rows), np.bool_), start_of(csr.parts)
    firsts, lasts = pieces_of(csr, rows)
    for i in range(len(rows)):
        part, row = rows[i] >> ID_BITS, rows[i] & ID_MASK
        indptr = field(parts, part, INDPTR) + 8 * row
        start, stop = part << ID_BITS | int64_at(indptr), part << ID_BITS | int64_at(indptr + 8)
        found[i] = _lists(parts, start, stop, neighbors[i], offsets[part], offsets[part + 1])
        for piece in range(firsts[i], lasts[i]):
            start = csr.pieces[piece, PART] << ID_BITS | csr.pieces[piece, START]
            stop = start + csr.piece_starts[piece + 1] - csr.piece_starts[piece]
            stop += csr.pieces[piece, HELD_HIGH] - csr.pieces[piece, HELD_LOW]
            first, last = offsets[piece_parts[piece]], offsets[piece_parts[piece] + 1]
            found[i] |= _lists(parts, start, stop, neighbors[i], first, last)
    return found


@kernel
def places_in_ranges(parts: np.ndarray, row_ranges: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the place of one kept edge of each."""
    places = np.empty(len(ranks), np.int64)
    for i in range(len(ranks)):
        places[i] = place_in_range(start_of(parts), start_of(row_ranges) + 8 * KEPT * i, ranks[i])
    return places
