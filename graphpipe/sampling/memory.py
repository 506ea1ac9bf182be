"""Let one kernel read the arrays of all parts, through a table of their addresses.

Whoever makes such a table keeps its arrays alive. A *place* is a part above a position in it.
"""

import mmap
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from graphpipe.arrays.compiled import AHEAD, inline, instruction, kernel, prefetch_pointer
from graphpipe.limits import ID_BITS, ID_MASK

_NOTHING = np.zeros(1, np.int64)
_LINE = 64
_UNCACHED, _WIDE = 2**23, 8 * _LINE
"""A result of more bytes would not stay in the cache, so rows that are this wide go past it."""
_MOST_ADVISED = 2**16
"""Linux reads only so far ahead for one call: 128 KiB, unless the disk allows more."""


def address_of(array: np.ndarray) -> int:
    """An empty array gets an address that can be read, so that kernels need not branch."""
    assert array.flags.c_contiguous
    return int((array if array.size else _NOTHING).ctypes.data)


class Addressing:
    """Addresses mean nothing in another process, so `mapped` is made anew after pickling."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "mapped"}


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(8).as_pointer())


def _loader(stored: Any, result: Any) -> Any:
    """Define an instruction that reads a number at an address."""

    @instruction
    def load(_: Any, address: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_value_type(stored).as_pointer())
            return context.cast(builder, builder.load(pointer, align=1), stored, result)

        return result(types.int64), code

    return load


int64_at, int32_at, _int16_at, _int8_at = (
    _loader(kind, types.int64) for kind in (types.int64, types.int32, types.int16, types.int8)
)
_float64_at, _float32_at = (_loader(kind, types.float64) for kind in (types.float64, types.float32))


def number_kind(dtype: str) -> int:
    """Return the bytes of a number, negated for a float."""
    return np.dtype(dtype).itemsize * (-1 if np.dtype(dtype).kind == "f" else 1)


@inline
def number_at(start: int, position: int, kind: int) -> float:
    """The number must be finite, and not below 0."""
    at = start + abs(kind) * position
    if kind == -2:
        exponent, fraction = _int16_at(at) >> 10 & 31, _int16_at(at) & 1023
        return float(fraction + 1024 * (exponent > 0) << max(exponent, 1)) * 2.0**-25
    if kind < 0:
        return float(_float32_at(at) if kind == -4 else _float64_at(at))
    if kind > 2:
        return float(int32_at(at) if kind == 4 else int64_at(at))
    return float(_int8_at(at) if kind == 1 else _int16_at(at))


@instruction
def prefetch_at(_: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        prefetch_pointer(builder, _pointer(builder, arguments[0]))
        return context.get_dummy_value()

    return types.void(types.int64), code


@instruction
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        into, out = (_pointer(builder, address) for address in arguments[:2])
        cgutils.raw_memcpy(builder, into, out, arguments[2], 1)
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), code


@instruction
def _stream_line(_: Any, target: Any, source: Any) -> Any:
    """Fill an aligned line by a non-temporal store, which does not read it first."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(64), _LINE // 8).as_pointer()
        into, out = (builder.inttoptr(address, kind) for address in arguments)
        store = builder.store(builder.load(out, align=1), into, align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return types.void(types.int64, types.int64), code


@instruction
def _fence(_: Any) -> Any:
    """Until this, another thread may not see such stores."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), code


@inline
def _stream(target: int, source: int, size: int, later: int) -> None:
    """Copy at least a line, and begin to load as much at `later`."""
    head = -target & _LINE - 1
    tail = head + (size - head & -_LINE)
    for at in range(head, tail, _LINE):
        prefetch_at(later + at)
        _stream_line(target + at, source + at)
    _copy(target, source, head)
    _copy(target + tail, source + tail, size - tail)


@instruction
def _madvise(_: Any, start: Any, size: Any, advice: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, number = ir.IntType(64), ir.IntType(32)
        kind = ir.FunctionType(number, [word, word, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "madvise")
        builder.call(function, [*arguments[:2], builder.trunc(arguments[2], number)])
        return context.get_dummy_value()

    return types.void(types.int64, types.int64, types.int64), code


@kernel
def _advise(starts: np.ndarray, size: int, advice: int, page: int) -> None:
    """Tell the system of ranges of one size. Those that touch and ascend take one call."""
    low = high = 0
    for start in starts:
        if not low <= start & -page <= high or high - low >= _MOST_ADVISED:
            if low < high:
                _madvise(low, high - low, advice)
            low = start & -page
        high = start + size + page - 1 & -page
    if low < high:
        _madvise(low, high - low, advice)


def read_at_random(array: np.ndarray) -> None:
    """Otherwise each page that is missed comes with a hundred around it, which push others out."""
    _advise(np.array([address_of(array)]), array.nbytes, mmap.MADV_RANDOM, mmap.PAGESIZE)


def will_read(addresses: np.ndarray, sizes: np.ndarray, places: np.ndarray) -> None:
    """Ask the disk for all that `copy_rows` needs at once, rather than wait for page after page."""
    places = np.sort(places[places >= 0])
    for starts, size in zip(addresses, sizes.tolist(), strict=True):
        rows = starts[places >> ID_BITS] + (places & ID_MASK) * size
        _advise(rows, size, mmap.MADV_WILLNEED, mmap.PAGESIZE)


@inline
def start_of(array: np.ndarray) -> int:
    return int(np.int64(array.ctypes.data))


@inline
def search(address: int, low: int, high: int, value: int, stride: int) -> int:
    """Return the first position from `low` up to `high` that holds at least `value`."""
    count = high - low
    while count > 1:
        half = count >> 1
        low += half & (int64_at(address + stride * (low + half - 1)) - value) >> 63
        count -= half
    return low + 1 if count and int64_at(address + stride * low) < value else low


@inline
def find_ranges(starts: int, count: int, values: np.ndarray, shift: int, found: np.ndarray) -> None:
    """Move each of `found` on to the last of `count` ranges that starts at or before its value.

    Values count with their `shift`. All take each step together, so that none waits for memory.
    """
    while count > 1:
        half = count >> 1
        for i in range(len(values)):
            found[i] += half & (int64_at(starts + 8 * (found[i] + half)) + ~values[i] - shift) >> 63
        count -= half


@kernel
def places_of(offsets: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Turn global ids into their owners and their local ids there."""
    places, table = np.zeros(len(ids), np.int64), start_of(offsets)
    find_ranges(table, len(offsets) - 1, ids, 0, places)
    for i in range(len(ids)):
        places[i] = places[i] << ID_BITS | ids[i] - int64_at(table + 8 * places[i])
    return places


@inline
def _row_at(table: int, place: int, size: int, held: tuple[int, int], width: int) -> int:
    if place < 0:
        return int((held[1] if ~place & 1 else held[0]) + (~place >> 1) * width)
    return int(int64_at(table + 8 * (place >> ID_BITS)) + (place & ID_MASK) * size)


@kernel
def copy_rows(
    addresses: np.ndarray, sizes: np.ndarray, places: np.ndarray, held: tuple[int, int], target: int
) -> None:
    """Put each place's rows side by side. `addresses` is by column, then part.

    Two arrays of such rows are `held`, and `~(2 * row + which)` stands for a row of those.
    """
    width, count = sizes.sum(), len(places)
    for column in range(len(sizes)):
        size, table = sizes[column], start_of(addresses[column])
        for i in range(count):
            later = _row_at(table, places[min(i + AHEAD // 2, count - 1)], size, held, width)
            into, row = target + i * width, _row_at(table, places[i], size, held, width)
            if size >= _WIDE and count * width > _UNCACHED:
                prefetch_at(into + AHEAD // 2 * width + size)
                prefetch_at(later)
                prefetch_at(later + size - 1)
                _stream(into, row, size, later)
            else:
                for line in range(0, min(size, 4 * _LINE), _LINE):
                    prefetch_at(later + line)
                _copy(into, row, size)
        target, held = target + size, (held[0] + size, held[1] + size)
    _fence()
