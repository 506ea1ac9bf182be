"""Sorting and grouping of integer arrays."""

from collections.abc import Callable

import numpy as np

from graphpipe.arrays.compiled import AHEAD, kernel, mix, prefetch
from graphpipe.limits import ID_BITS, ID_MASK, MAX_BLOCK_ROWS, require_at_most

_LONG_RUN = 32


def sort_order(*keys: np.ndarray) -> np.ndarray:
    """Return the stable order of rows by non-negative integer keys, the first most significant.

    NumPy sorts values several times faster than it argsorts them. So each pass packs as many
    bits of the keys as fit above a row's position, and sorts those words.
    """
    count = len(keys[0])
    if count < 2:
        return np.arange(count)
    position_bits = (count - 1).bit_length()
    order = None
    for digits in _digits(keys, 63 - position_bits):
        words = np.arange(count)
        for key, low, skip, width, shift in digits:
            values = (key if order is None else key.take(order)).astype(np.int64, copy=False)
            words = _with_digit(words, values, low, skip, 2**width - 1, shift + position_bits)
        words.sort()
        words &= 2**position_bits - 1
        order = words if order is None else order[words]
    return np.arange(count) if order is None else order


def sorted_with_order(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of non-negative keys, and the keys in it. It may change `keys`."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = sort_order(keys).astype(np.int32)
        return order, keys.take(order)
    keys <<= bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    order = keys.astype(np.int32)
    order &= (1 << bits) - 1
    keys >>= bits
    return order, keys


def sorted_pairs(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Sort pairs of words that each hold a small number above an id, if a pair fits one word."""
    joined = [int(np.bitwise_or.reduce(keys)) for keys in (major, minor)]
    bits = [(word & ID_MASK).bit_length() for word in joined]
    widths = [(word >> ID_BITS).bit_length() + n for word, n in zip(joined, bits, strict=True)]
    if sum(widths) > 63:
        return None
    words = _squeezed(major, minor, bits[0], bits[1], widths[1])
    is_nearly_sorted = np.count_nonzero(words[1:] < words[:-1]) < len(words) // _LONG_RUN
    words.sort(kind="stable" if is_nearly_sorted else None)  # That one merges runs.
    return _stretched(words, bits[0], bits[1], widths[1])


@kernel
def _squeezed(
    major: np.ndarray, minor: np.ndarray, major_bits: int, minor_bits: int, width: int
) -> np.ndarray:
    words = np.empty(len(major), np.int64)
    for i in range(len(words)):
        high = major[i] >> ID_BITS << major_bits | major[i] & ID_MASK
        words[i] = high << width | minor[i] >> ID_BITS << minor_bits | minor[i] & ID_MASK
    return words


@kernel
def _stretched(
    words: np.ndarray, major_bits: int, minor_bits: int, width: int
) -> tuple[np.ndarray, np.ndarray]:
    major, minor = np.empty(len(words), np.int64), np.empty(len(words), np.int64)
    for i in range(len(words)):
        high, low = words[i] >> width, words[i] & (1 << width) - 1
        major[i] = high >> major_bits << ID_BITS | high & (1 << major_bits) - 1
        minor[i] = low >> minor_bits << ID_BITS | low & (1 << minor_bits) - 1
    return major, minor


@kernel
def _with_digit(
    words: np.ndarray, values: np.ndarray, low: int, skip: int, mask: int, shift: int
) -> np.ndarray:
    result = np.empty(len(words), np.int64)
    for i in range(len(words)):
        result[i] = words[i] | ((values[i] - low) >> skip & mask) << shift
    return result


def _digits(
    keys: tuple[np.ndarray, ...], room: int
) -> list[list[tuple[np.ndarray, int, int, int, int]]]:
    """Share the keys' bits among passes, least significant first."""
    passes: list[list[tuple[np.ndarray, int, int, int, int]]] = []
    used = room
    for key in reversed(keys):
        low = int(key.min())
        bits, skip = (int(key.max()) - low).bit_length(), 0
        while skip < bits:
            if used == room:
                passes.append([])
                used = 0
            width = min(bits - skip, room - used)
            passes[-1].append((key, low, skip, width, used))
            skip, used = skip + width, used + width
    return passes


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """Mark the rows that differ from the row before."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def break_ties(
    order: np.ndarray, starts: np.ndarray, ties: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Sort each run of an `order` by one more key, which only the tied rows are asked for."""
    tied = np.flatnonzero(~(starts & np.append(starts[1:], True)[: len(starts)]))
    rows = order[tied]
    order[tied] = rows[sort_order(np.cumsum(starts[tied]), ties(rows))]


def runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of equal values."""
    starts = np.flatnonzero(run_starts(values))
    return values[starts], np.diff(starts, append=len(values))


def distinct(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and where each value stands among them."""
    require_at_most(len(values), MAX_BLOCK_ROWS, "rows in one block")
    order, ordered = sorted_with_order(values.astype(np.int64))
    return _number_runs(order, ordered)


@kernel
def _number_runs(order: np.ndarray, ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, codes, count = np.empty_like(ordered), np.empty(len(order), np.int32), 0
    for i in range(len(order)):
        prefetch(codes, order[min(i + AHEAD, len(order) - 1)])
        found[count] = ordered[i]
        count += i == 0 or ordered[i] != ordered[i - 1]
        codes[order[i]] = count - 1
    return found[:count], codes


@kernel
def number_by_appearance(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `factorize`, for any int64 values, with the distinct ones in their order of appearance."""
    mask = 15
    while mask < 2 * len(values):
        mask = 2 * mask + 1
    table, found = np.full(mask + 1, -1, np.int32), np.empty(len(values), np.int64)
    codes, count = np.empty(len(values), np.int32), 0
    for i in range(len(values)):
        if i + 2 * AHEAD < len(values):
            prefetch(table, mix(values[i + 2 * AHEAD], 1) & mask)
            prefetch(found, table[mix(values[i + AHEAD], 1) & mask])
        slot = mix(values[i], 1) & mask
        while table[slot] >= 0 and found[table[slot]] != values[i]:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], found[count] = count, values[i]
            count += 1
        codes[i] = table[slot]
    return found[:count], codes


def factorize_pairs(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each distinct pair, in sorted order, and each row's number among those."""
    require_at_most(len(major), MAX_BLOCK_ROWS, "rows in one block")
    order = sort_order(major, minor)
    starts = run_starts(major[order], minor[order])
    codes = np.empty(len(order), np.int32)
    codes[order] = np.cumsum(starts, dtype=np.int32) - 1
    return order[starts], codes


def offsets_of(sizes: np.ndarray | list[int]) -> np.ndarray:
    """Turn n sizes into n + 1 offsets, always 64-bit."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


@kernel
def group(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of rows by group, and each group's bounds in that order."""
    bounds = np.zeros(count + 1, np.int64)
    for g in groups:
        bounds[g + 1] += 1
    cursor = np.empty(count, np.int64)
    for g in range(count):
        cursor[g] = bounds[g]
        bounds[g + 1] += bounds[g]
    order = np.empty(len(groups), np.int64)
    for i in range(len(groups)):
        order[cursor[groups[i]]] = i
        cursor[groups[i]] += 1
    return order, bounds


@kernel
def places_in_groups(groups: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return where each row stands in the order that `group` gives, given its bounds."""
    cursor, places = bounds.copy(), np.empty(len(groups), np.int64)
    for i in range(len(groups)):
        places[i] = cursor[groups[i]]
        cursor[groups[i]] += 1
    return places


@kernel
def _sum_rows(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, values.shape[1]), np.int64)
    for i in range(len(groups)):
        for q in range(values.shape[1]):
            sums[groups[i], q] += values[i, q]
    return sums


def sum_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Add up integers, or rows of integers, by group. Exact, unlike `np.bincount`."""
    rows = values[:, None] if values.ndim == 1 else values
    sums = _sum_rows(groups.astype(np.int64, copy=False), rows, count)
    return sums[:, 0] if values.ndim == 1 else sums


def groups_of(offsets: np.ndarray) -> list[int]:
    """Undo `offsets_of`: return the group of each position."""
    return list(np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)).tolist())


@kernel
def or_by(groups: np.ndarray, masks: np.ndarray, count: int) -> np.ndarray:
    """Join masks of bits by group."""
    result = np.zeros(count, np.int64)
    for i in range(len(groups)):
        result[groups[i]] |= masks[i]
    return result
