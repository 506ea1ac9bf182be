"""Let one kernel read the arrays of all parts, through a table of their addresses.

Whoever makes such a table keeps its arrays alive. A *place* is a part above a position in it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from graphpipe.arrays.compiled import AHEAD, inline, instruction, kernel, prefetch_pointer
from graphpipe.limits import ID_BITS, ID_MASK

_NOTHING = np.zeros(1, np.int64)
_LINE = 64


def address_of(array: np.ndarray) -> int:
    """An empty array gets an address that can be read, so that kernels need not branch."""
    assert array.flags.c_contiguous
    return int((array if array.size else _NOTHING).ctypes.data)


class Addressing:
    """Addresses mean nothing in another process, so `mapped` is made anew after pickling."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "mapped"}


def _pointer(builder: Any, address: Any, bits: int = 8) -> Any:
    return builder.inttoptr(address, ir.IntType(bits).as_pointer())


@instruction
def int64_at(_: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(builder, arguments[0], 64), align=1)

    return types.int64(types.int64), code


@instruction
def int32_at(_: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.load(_pointer(builder, arguments[0], 32), align=1)
        return builder.sext(value, ir.IntType(64))

    return types.int64(types.int64), code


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


@kernel
def places_of(offsets: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Turn global ids into their owners and their local ids there."""
    places, table = np.empty(len(ids), np.int64), start_of(offsets)
    for i in range(len(ids)):
        part = search(table, 1, len(offsets), ids[i] + 1, 8) - 1
        places[i] = part << ID_BITS | ids[i] - int64_at(table + 8 * part)
    return places


@kernel
def copy_rows(addresses: np.ndarray, sizes: np.ndarray, places: np.ndarray, target: int) -> None:
    """Put each place's rows side by side. `addresses` is by column, then part."""
    width, count = sizes.sum(), len(places)
    for column in range(len(sizes)):
        size, table = sizes[column], addresses[column]
        for i in range(count):
            later = places[min(i + AHEAD // 2, count - 1)]
            source = table[later >> ID_BITS] + (later & ID_MASK) * size
            for line in range(0, min(size, 4 * _LINE), _LINE):
                prefetch_at(source + line)
            source = table[places[i] >> ID_BITS] + (places[i] & ID_MASK) * size
            _copy(target + i * width, source, size)
        target += size
