"""Draw edges from rows at random: evenly, by LABOR or by weight."""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.sampling.kernels import (
    FIRST_PIECE,
    KEPT,
    LAST_PIECE,
    SPAN,
    TOTAL,
    WEIGHTS,
    MappedCsr,
    all_in_row,
    field,
    in_row,
    neighbor_at,
    place_in_range,
    prefetch_pieces,
    range_of,
)
from graphpipe.sampling.memory import int64_at, number_at, search, start_of

_UNIT = 2.0**-62
_TRIES = 8
"""For each edge that is wanted, before a row with hidden edges is scanned instead."""
_WIDEST = 16
"""LABOR reads at most this many of a row's edges for each that it draws."""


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
            place = in_row(tables, span, _below(int64_at(span + 8 * TOTAL), turn, seed))
            is_new = True
            for other in range(size):
                is_new &= drawn[other] != place
            if is_new and not _is_hidden(hidden, count, neighbor_at(tables[0], place)):
                drawn[size] = place
                size += 1
    return size == len(drawn)


@inline
def _candidates(
    tables: tuple[int, int, int], span: int, seed: int, places: np.ndarray, room: np.ndarray
) -> None:
    """Fill `places` with a whole row, or with evenly spaced edges from a random start.

    Either way each edge is as likely as any other to be among them. The row is not by time.
    """
    total, done = int64_at(span + 8 * TOTAL), 0
    if len(places) < total:
        start, stride = mix(total, seed) * _UNIT, total / len(places)
        for i in range(len(places)):
            places[i] = min(int((start + i) * stride), total - 1)
        all_in_row(tables, span, places, room)
        return
    for piece in range(int64_at(span + 8 * FIRST_PIECE) - 1, int64_at(span + 8 * LAST_PIECE)):
        row_range, kept = range_of(span, tables[1], tables[2], piece)
        first = place_in_range(tables[0], row_range, 0)
        if kept and place_in_range(tables[0], row_range, kept - 1) == first + kept - 1:
            for rank in range(kept):
                places[np.uint64(done + rank)] = first + rank
        else:
            for rank in range(kept):
                places[done + rank] = place_in_range(tables[0], row_range, rank)
        done += kept


@inline
def _by_labor(parts: int, seed: int, places: np.ndarray, keys: np.ndarray, count: int) -> None:
    """Move the `count` places with the lowest keys to the front. Keys are as in `_by_lowest_keys`.

    They are uniform, so a few guesses find the bound below which just so many lie.
    """
    mask, previous, repeat = 1, -1, 0
    while mask < len(places):
        mask += mask + 1
    for i in range(len(places)):
        keys[i] = neighbor_at(parts, places[i])
    for i in range(len(places)):
        repeat, previous = (repeat + 1) * (keys[i] == previous), keys[i]
        # No two are equal. A damaged entry is drawn, for the caller to find and name.
        keys[i] = mix(repeat << ID_BITS | previous, seed) & ~mask & ~(previous >> 63) | i
    low, high, under_low, under_high = 0, 1 << 62, 0, len(places)
    while under_high > count:
        guess = low + max(int((high - low) * ((count - under_low) / (under_high - under_low))), 1)
        under = 0
        for i in range(len(places)):
            under += keys[i] < guess
        if under < count:
            low, under_low = guess, under
        else:
            high, under_high = guess, under
    done = 0
    for i in range(len(places)):
        places[np.uint64(done)] = places[i]
        done += keys[i] < high


@inline
def _by_lowest_keys(
    tables: tuple[int, int, int],
    span: int,
    seed: int,
    labor: bool,
    weights: int,
    hidden: int,
    count: int,
    drawn: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Give each visible edge a random key, keep the lowest, and return how many those are.

    Under LABOR the key is the neighbour's, so rows agree. An edge's repeats lie side by side, and
    each gets a key of its own. Keys are weighted as Efraimidis and Spirakis do it.
    """
    size, highest, previous, repeat = 0, 0, -1, 0
    for rank in range(int64_at(span + 8 * TOTAL) if len(drawn) else 0):
        place = in_row(tables, span, rank)
        neighbor = neighbor_at(tables[0], place)
        if neighbor < 0:
            drawn[0] = place  # For the caller to find, and name.
            return 1
        repeat = repeat + 1 if neighbor == previous else 0
        previous = neighbor
        key = mix(repeat << ID_BITS | neighbor if labor else ~rank, seed) * _UNIT
        if weights:
            values = field(tables[0], place >> ID_BITS, WEIGHTS)
            weight = number_at(values, place & ID_MASK, weights)
            if not weight > 0:
                continue
            key = -np.log1p(-key) / weight
        if (size < len(drawn) or key < keys[highest]) and not _is_hidden(hidden, count, neighbor):
            at = size if size < len(drawn) else highest
            drawn[at], keys[at] = place, key
            size += at == size
            for other in range(size if size == len(drawn) else 0):
                highest = other if keys[other] > keys[highest] else highest
    return size


@kernel
def draw(
    csr: MappedCsr, spans: np.ndarray, questions: np.ndarray, fanout: int, labor: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many edges each row gives, and their places.

    A question is a vertex and a seed. Those that follow it with `~neighbor` in place of a seed,
    ascending, hide its edges from those neighbours.
    """
    sizes, count = np.zeros(len(spans), np.int64), len(spans)
    for i in range(count):
        if questions[i, 1] >= 0:
            sizes[i] = spans[i, TOTAL] if fanout < 0 else min(spans[i, TOTAL], fanout)
    places, keys = np.empty(sizes.sum(), np.int64), np.empty(sizes.max() if count else 0)
    tables, done = (start_of(csr.parts), start_of(csr.pieces), start_of(csr.piece_starts)), 0
    first_span, first_seed, room = start_of(spans), start_of(questions) + 8, keys.view(np.int64)
    widest = min(_WIDEST * len(keys), spans[:, TOTAL].max()) if labor and count else 0
    candidates, their_keys = np.empty(widest, np.int64), np.empty(widest, np.int64)
    for i in range(count):
        prefetch_pieces(tables, first_span + 8 * SPAN * min(i + 2, count - 1))
        size, total, seed = sizes[i], spans[i, TOTAL], questions[i, 1]
        span, hidden, hiding = first_span + 8 * SPAN * i, first_seed + 16 * (i + 1), 0
        while size and i + hiding + 1 < count and questions[i + hiding + 1, 1] < 0:
            hiding += 1
        scans = csr.weights != 0 or hiding > 0
        if scans:
            drawn = places[done : done + size]
            if not csr.weights and total > (_WIDEST if labor else _TRIES) * (size + hiding):
                scans = not _by_rejection(tables, span, seed, hidden, hiding, drawn)
            if scans:
                size = _by_lowest_keys(
                    tables, span, seed, labor, csr.weights, hidden, hiding, drawn, keys
                )
        elif labor and 0 < size < total:
            some = candidates[: min(total, _WIDEST * size)]
            _candidates(tables, span, mix(questions[i, 0], seed), some, their_keys)
            _by_labor(tables[0], seed, some, their_keys, size)
            for turn in range(size):
                places[done + turn] = some[turn]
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
            if spans[i, KEPT] < total:
                all_in_row(tables, span, places[done : done + size], room)
            else:
                for turn in range(size):
                    at = ranks + np.uint64(turn)
                    places[at] = place_in_range(tables[0], span, places[at])
        sizes[i], done = size, done + size
    return sizes, places[:done]
