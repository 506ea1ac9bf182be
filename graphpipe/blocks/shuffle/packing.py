"""Pack arrays into as few bits as their values need, which is quicker than writing them whole.

A *slice* holds what one sender has for one receiver, of one array: the sender's number, the
count of values, and then the values in *frames* of 128. A frame stores each value's distance from
its least. Words that have several fields (see `limits`) take a frame for each field.

Slices can be laid end to end, so one call unpacks all that a receiver got.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from graphpipe.arrays.compiled import address, inline, instruction, kernel
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK

SLACK = 8
"""Bytes that must follow the last slice, since whole words are read."""
_FRAME = 128
_IN_FIELDS = 255
_TOP_SHIFT = ID_BITS + PART_BITS
_PLACES, _MASKS = (0, ID_BITS, _TOP_SHIFT), (ID_MASK, PART_MASK, -1)
_MOST_HEADER = 40
_WORD = ir.IntType(64)


@instruction
def _load(_: Any, data: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments, _WORD), align=1)

    return types.int64(data, types.int64), code


@instruction
def _store(_: Any, data: Any, at: Any, word: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], address(context, builder, signature, arguments, _WORD), align=1)
        return context.get_dummy_value()

    return types.void(data, types.int64, types.int64), code


@instruction
def _bit_length(_: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = builder.ctlz(arguments[0], ir.Constant(ir.IntType(1), 0))
        return builder.sub(ir.Constant(ir.IntType(64), 64), zeros)

    return types.int64(types.int64), code


@inline
def _put_number(data: np.ndarray, at: int, value: int) -> int:
    size = (_bit_length(value) + 7) >> 3
    data[at] = size
    _store(data, at + 1, value)
    return int(at + 1 + size)


@inline
def _get_number(data: np.ndarray, at: int) -> tuple[int, int]:
    size = np.int64(data[at])
    mask = -1 if size == 8 else (1 << 8 * size) - 1
    return _load(data, at + 1) & mask, at + 1 + size  # type: ignore[return-value]


@inline
def _put_frame(data: np.ndarray, at: int, frame: np.ndarray, count: int) -> int:
    """Return where the frame ends, or -1 if its values lie too far apart."""
    low, high, varying = frame[0], frame[0], 0
    for i in range(count):
        low, high, varying = min(low, frame[i]), max(high, frame[i]), varying | frame[i] ^ frame[0]
    if _bit_length(high - low) > ID_BITS:
        return -1
    shift = max(_bit_length(varying & -varying) - 1, 0)
    width = _bit_length((high - low) >> shift)
    data[at], data[at + 1] = width, shift
    at, word, used = _put_number(data, at + 2, low), 0, 0
    for i in range(count if width else 0):
        word |= (frame[i] - low) >> shift << used
        used += width
        _store(data, at, word)
        at += used >> 3
        word >>= used & ~7
        used &= 7
    return at + (used > 0)


@inline
def _add_frame(data: np.ndarray, at: int, frame: np.ndarray, count: int, place: int) -> int:
    """Add a frame's values to `frame`, `place` bits up."""
    width, shift = np.int64(data[at]), np.int64(data[at + 1]) + place
    low, at = _get_number(data, at + 2)
    low, mask = low << place, (1 << width) - 1
    for i in range(count):
        bit = i * width
        frame[i] += low + ((_load(data, at + (bit >> 3)) >> (bit & 7) & mask) << shift)
    return int(at + (count * width + 7 >> 3))


@kernel
def pack(values: np.ndarray, bounds: np.ndarray, sender: int) -> tuple[np.ndarray, np.ndarray]:
    """Make a slice of the signed integers between each two bounds. Also return their sizes."""
    frames = len(values) // _FRAME + 2 * len(bounds)
    data = np.empty(len(values) * values.itemsize + frames * _MOST_HEADER, np.uint8)
    sizes, at = np.empty(len(bounds) - 1, np.int64), 0
    frame, field = np.empty(_FRAME, np.int64), np.empty(_FRAME, np.int64)
    for nth in range(len(sizes)):
        start, stop, begun = bounds[nth], bounds[nth + 1], at
        at = _put_number(data, _put_number(data, at, sender), stop - start)
        for first in range(start, stop, _FRAME):
            count = min(_FRAME, stop - first)
            for i in range(count):
                frame[i] = values[np.uint64(first + i)]
            end = _put_frame(data, at, frame, count)
            if end >= 0:
                at = end
                continue
            data[at] = _IN_FIELDS
            at += 1
            for number in range(len(_PLACES)):
                place, mask = _PLACES[number], _MASKS[number]
                for i in range(count):
                    field[i] = frame[i] >> place & mask
                at = _put_frame(data, at, field, count)
        sizes[nth] = at - begun
    return data[:at].copy(), sizes


@kernel
def unpack(
    data: np.ndarray, total: int, senders: int, like: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `total` values of some slices, and how many came from each of the `senders`.

    With no `senders`, nothing is counted.
    """
    values, counts = np.empty(total, like.dtype), np.zeros(senders, np.int64)
    frame, at, start = np.empty(_FRAME, np.int64), 0, 0
    while start < total:
        sender, at = _get_number(data, at)
        length, at = _get_number(data, at)
        if senders:
            counts[sender] += length
        for first in range(start, start + length, _FRAME):
            count = min(_FRAME, start + length - first)
            frame[:count] = 0
            if data[at] == _IN_FIELDS:
                at = _add_frame(data, at + 1, frame, count, 0)
                at = _add_frame(data, at, frame, count, ID_BITS)
                at = _add_frame(data, at, frame, count, _TOP_SHIFT)
            else:
                at = _add_frame(data, at, frame, count, 0)
            for i in range(count):
                values[np.uint64(first + i)] = frame[i]
        start += length
    return values, counts


@kernel
def rearranged(data: np.ndarray, sizes: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Put slices that lie end to end into another order. Zeros fill what follows them."""
    starts, result, at = np.empty(len(sizes), np.int64), np.empty(len(data), np.uint8), 0
    for nth in range(len(sizes)):
        starts[nth] = at
        at += sizes[nth]
    at = 0
    for nth in order:
        for i in range(sizes[nth]):
            result[np.uint64(at + i)] = data[np.uint64(starts[nth] + i)]
        at += sizes[nth]
    result[at:] = 0
    return result
