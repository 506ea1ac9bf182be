"""Find the edges of rows, in compiled code.

A row is its owner's range of `indices`, and then any *pieces* that other parts store. A
*range* is a part, a start, and the range of that part's held-out positions that lie within it.
Rows are read as if those edges were not there. Where a part has an `ORDER`, they are read in it,
and all but the places that come out are positions in that order.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import AHEAD, inline, kernel
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling.memory import find_ranges, int32_at, int64_at, prefetch_at, search, start_of

INDICES, WIDTH, MIRRORS, FIRST, OWNED, LOCALS, HELD, HELD_COUNT = range(8)
INDPTR, ROWS, HUB_ROWS, ROW_MIRRORS = range(8, 12)
ORDER, ORDER_WIDTH, EDGES, TIMES, WEIGHTS = range(12, 17)
FIELDS = 17
"""Of a part in `MappedCsr.parts`: addresses and counts. The first six are the columns' type's."""
PART, START, HELD_LOW, HELD_HIGH, KEPT, FIRST_PIECE, LAST_PIECE, TOTAL = range(8)
SPAN = 8
"""Of a row's *span*. The first four are its own range, and are all that a piece has."""


class MappedCsr(NamedTuple):
    """One edge type, over the parts that are at hand."""

    offsets: np.ndarray
    """Of the rows' node type."""
    parts: np.ndarray
    hubs: np.ndarray
    """The global ids of the split rows, ascending."""
    hub_pieces: np.ndarray
    """The bounds of each hub's pieces."""
    pieces: np.ndarray
    piece_starts: np.ndarray
    """The kept edges in all pieces before each."""
    weights: int
    """The `number_kind` of the weights that the draws follow, or 0."""


@inline
def field(parts: int, part: int, which: int) -> int:
    return int(int64_at(parts + 8 * (part * FIELDS + which)))


@inline
def pieces_of(csr: MappedCsr, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the pieces of some owned vertices' rows."""
    ids, firsts = np.empty(len(places), np.int64), np.zeros(len(places), np.int64)
    for i in range(len(places)):
        ids[i] = csr.offsets[places[i] >> ID_BITS] + (places[i] & ID_MASK)
    find_ranges(start_of(csr.hubs), len(csr.hubs), ids, 0, firsts)
    lasts = np.zeros(len(places), np.int64)
    for i in range(len(places) if len(csr.hubs) else 0):
        hub = np.uint64(firsts[i])
        firsts[i] = csr.hub_pieces[hub]
        lasts[i] = csr.hub_pieces[hub + np.uint64(csr.hubs[hub] == ids[i])]
    return firsts, lasts


@kernel
def spans_of(csr: MappedCsr, places: np.ndarray) -> np.ndarray:
    """Take the places of owned vertices."""
    spans = np.empty((len(places), SPAN), np.int64)
    parts, (firsts, lasts) = start_of(csr.parts), pieces_of(csr, places)
    for i in range(len(places)):
        later = places[min(i + AHEAD, len(places) - 1)]
        prefetch_at(field(parts, later >> ID_BITS, INDPTR) + 8 * (later & ID_MASK))
        part, row = places[i] >> ID_BITS, places[i] & ID_MASK
        indptr, held = field(parts, part, INDPTR) + 8 * row, field(parts, part, HELD)
        start = int64_at(indptr)
        stop = int64_at(indptr + 8)
        count = field(parts, part, HELD_COUNT)
        low = search(held, 0, count, start, 8)
        high = search(held, low, min(count, low + stop - start), stop, 8)
        first, last, kept = firsts[i], lasts[i], stop - start - (high - low)
        spans[i, PART], spans[i, START], spans[i, KEPT] = part, start, kept
        spans[i, HELD_LOW], spans[i, HELD_HIGH] = low, high
        spans[i, FIRST_PIECE], spans[i, LAST_PIECE] = first, last
        spans[i, TOTAL] = kept + csr.piece_starts[last] - csr.piece_starts[first]
    return spans


@inline
def place_in_range(parts: int, row_range: int, rank: int) -> int:
    """Return the place of a range's kept edge."""
    part, position = int64_at(row_range + 8 * PART), int64_at(row_range + 8 * START) + rank
    first, high = int64_at(row_range + 8 * HELD_LOW), int64_at(row_range + 8 * HELD_HIGH)
    low = first
    while low < high:
        middle = (low + high) >> 1
        if int64_at(field(parts, part, HELD) + 8 * middle) - (middle - first) <= position:
            low = middle + 1
        else:
            high = middle
    position += low - first
    order = field(parts, part, ORDER)
    if order:
        is_narrow = field(parts, part, ORDER_WIDTH) == 4
        position = int32_at(order + 4 * position) if is_narrow else int64_at(order + 8 * position)
        position = min(max(position, 0), field(parts, part, EDGES) - 1)  # It may be damaged.
    return int(part << ID_BITS | position)


@inline
def in_row(tables: tuple[int, int, int], span: int, rank: int) -> int:
    """The `tables` are the addresses of `parts`, `pieces` and `piece_starts`."""
    parts, pieces, starts = tables
    if rank < int64_at(span + 8 * KEPT):
        return place_in_range(parts, span, rank)
    first, last = int64_at(span + 8 * FIRST_PIECE), int64_at(span + 8 * LAST_PIECE)
    rank += int64_at(starts + 8 * first) - int64_at(span + 8 * KEPT)
    piece = search(starts, first + 1, last, rank + 1, 8) - 1
    return place_in_range(parts, pieces + 8 * KEPT * piece, rank - int64_at(starts + 8 * piece))


@inline
def prefetch_pieces(tables: tuple[int, int, int], span: int) -> None:
    first, last = int64_at(span + 8 * FIRST_PIECE), int64_at(span + 8 * LAST_PIECE)
    for piece in range(first, min(last, first + 256), 8):
        prefetch_at(tables[2] + 8 * piece)


@inline
def all_in_row(
    tables: tuple[int, int, int], span: int, ranks: np.ndarray, room: np.ndarray
) -> None:
    """Turn `ranks` into places as `in_row` does, with no branch that depends on them."""
    parts, pieces, starts = tables
    first, last = int64_at(span + 8 * FIRST_PIECE), int64_at(span + 8 * LAST_PIECE)
    shift = int64_at(starts + 8 * first) - int64_at(span + 8 * KEPT)
    for i in range(len(ranks)):
        room[i] = first - 1
    find_ranges(starts, last - first + 1, ranks, shift, room)
    for i in range(len(ranks)):
        is_own = room[i] - first >> 63
        row_range = span & is_own | pieces + 8 * KEPT * room[i] & ~is_own
        before = int64_at(starts + 8 * (room[i] - is_own)) - shift & ~is_own
        ranks[i] = place_in_range(parts, row_range, ranks[i] - before)


@inline
def range_of(span: int, pieces: int, starts: int, piece: int) -> tuple[int, int]:
    """Return a range and its kept edges. The row's own stands before its first piece."""
    if piece < int64_at(span + 8 * FIRST_PIECE):
        return span, int(int64_at(span + 8 * KEPT))
    kept = int64_at(starts + 8 * piece + 8) - int64_at(starts + 8 * piece)
    return pieces + 8 * KEPT * piece, int(kept)


@inline
def _entry(parts: int, place: int) -> int:
    fields = parts + 8 * FIELDS * (place >> ID_BITS)
    return int(int64_at(fields + 8 * INDICES) + int64_at(fields + 8 * WIDTH) * (place & ID_MASK))


@inline
def _lead(parts: int, place: int) -> int:
    """Return the address of a mirror's global id, or else -2 less an owned vertex's, or -1."""
    fields, entry = parts + 8 * FIELDS * (place >> ID_BITS), _entry(parts, place)
    local = int32_at(entry) if int64_at(fields + 8 * WIDTH) == 4 else int64_at(entry)
    if np.uint64(local) >= np.uint64(int64_at(fields + 8 * LOCALS)):
        return -1
    beyond = local - int64_at(fields + 8 * OWNED)
    is_owned, mirror = beyond >> 63, int64_at(fields + 8 * MIRRORS) + 8 * beyond
    return int(mirror & ~is_owned | -2 - local - int64_at(fields + 8 * FIRST) & is_owned)


@inline
def _followed(parts: int, lead: int) -> int:
    is_id = lead >> 63
    return int(int64_at(lead & ~is_id | parts & is_id) & ~is_id | -2 - lead & is_id)


@inline
def neighbor_at(parts: int, place: int) -> int:
    """Return its global id, or -1 if the entry is out of range."""
    return _followed(parts, _lead(parts, place))


@kernel
def neighbors_at(parts: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Each of the two loads has a loop of its own, so that many are under way at once."""
    found, table = np.empty(len(places), np.int64), start_of(parts)
    for i in range(len(places)):
        prefetch_at(_entry(table, places[min(i + 2 * AHEAD, len(places) - 1)]))
        found[i] = _lead(table, places[i])
    for i in range(len(places)):
        found[i] = _followed(table, found[i])
    return found


@kernel
def rows_at(csr: MappedCsr, places: np.ndarray) -> np.ndarray:
    """Return the global id of the row that holds each stored edge."""
    found, parts = np.empty(len(places), np.int64), start_of(csr.parts)
    for i in range(len(places)):
        part, position = places[i] >> ID_BITS, places[i] & ID_MASK
        row = search(field(parts, part, INDPTR), 1, field(parts, part, ROWS), position + 1, 8) - 1
        owned = csr.offsets[part + 1] - csr.offsets[part]
        found[i] = csr.offsets[part] + row
        if row >= owned:
            local = int64_at(field(parts, part, HUB_ROWS) + 8 * (row - owned))
            found[i] = int64_at(field(parts, part, ROW_MIRRORS) + 8 * (local - owned))
    return found
