"""Search within rows, and within all pieces of a split one: by time, and for a neighbour."""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling.kernels import (
    FIRST_PIECE,
    KEPT,
    LAST_PIECE,
    PART,
    SPAN,
    TIMES,
    TOTAL,
    Csr,
    field,
    in_stretch,
    neighbor_at,
    stretch_of,
)
from graphpipe.sampling.memory import int64_at, start_of


@inline
def _time_at(parts: int, place: int) -> int:
    return int(int64_at(field(parts, place >> ID_BITS, TIMES) + 8 * (place & ID_MASK)))


@kernel
def before(
    csr: Csr, spans: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut each row where its time begins. Return new `spans`, `pieces` and `piece_starts`."""
    count = (spans[:, LAST_PIECE] - spans[:, FIRST_PIECE]).sum()
    cut, pieces = spans.copy(), np.empty((count, KEPT), np.int64)
    starts, parts, done = np.zeros(count + 1, np.int64), start_of(csr.parts), 0
    for i in range(len(spans)):
        span, cut[i, FIRST_PIECE], cut[i, TOTAL] = start_of(spans) + 8 * SPAN * i, done, 0
        for piece in range(spans[i, FIRST_PIECE] - 1, spans[i, LAST_PIECE]):
            stretch, high = stretch_of(
                span, start_of(csr.pieces), start_of(csr.piece_starts), piece
            )
            low = 0
            while low < high:
                middle = (low + high) >> 1
                if _time_at(parts, in_stretch(parts, stretch, middle)) < times[i]:
                    low = middle + 1
                else:
                    high = middle
            cut[i, TOTAL] += low
            if stretch == span:
                cut[i, KEPT] = low
            else:
                for column in range(KEPT):
                    pieces[done, column] = csr.pieces[piece, column]
                starts[done + 1], done = starts[done] + low, done + 1
        cut[i, LAST_PIECE] = done
    return cut, pieces, starts


@kernel
def latest(csr: Csr, spans: np.ndarray, fanout: int) -> tuple[np.ndarray, np.ndarray]:
    """Return as `drawing.draw` does. Among equal times, the higher global id is the later."""
    sizes = np.minimum(spans[:, TOTAL], fanout)
    places, parts, done = np.empty(sizes.sum(), np.int64), start_of(csr.parts), 0
    taken, pieces = np.empty(len(csr.parts) + 1, np.int64), start_of(csr.pieces)
    for i in range(len(spans)):
        span, own = start_of(spans) + 8 * SPAN * i, spans[i, FIRST_PIECE] - 1
        taken[: spans[i, LAST_PIECE] - own] = 0
        for _ in range(sizes[i]):
            best, highest = -1, (0, 0)
            for at in range(spans[i, LAST_PIECE] - own):
                stretch, kept = stretch_of(span, pieces, start_of(csr.piece_starts), own + at)
                if taken[at] < kept:
                    place = in_stretch(parts, stretch, kept - 1 - taken[at])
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


@kernel
def have(
    csr: Csr, spans: np.ndarray, neighbors: np.ndarray, piece_parts: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """`piece_parts` store the pieces. `offsets` are of the neighbours' node type."""
    found, parts = np.zeros(len(spans), np.bool_), start_of(csr.parts)
    for i in range(len(spans)):
        span = start_of(spans) + 8 * SPAN * i
        for piece in range(spans[i, FIRST_PIECE] - 1, spans[i, LAST_PIECE]):
            stretch, high = stretch_of(
                span, start_of(csr.pieces), start_of(csr.piece_starts), piece
            )
            part = spans[i, PART] if stretch == span else piece_parts[piece]
            first, stop, low = offsets[part], offsets[part + 1], 0
            while low < high and not found[i]:
                middle = (low + high) >> 1
                there = neighbor_at(parts, in_stretch(parts, stretch, middle))
                found[i] = there == neighbors[i]
                if _as_local(there, first, stop) < _as_local(neighbors[i], first, stop):
                    low = middle + 1
                else:
                    high = middle
    return found


@kernel
def in_stretches(parts: np.ndarray, stretches: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the place of one kept edge of each."""
    places = np.empty(len(ranks), np.int64)
    for i in range(len(ranks)):
        places[i] = in_stretch(start_of(parts), start_of(stretches) + 8 * KEPT * i, ranks[i])
    return places
