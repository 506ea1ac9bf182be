"""Hash ids as Spark's `xxhash64` does, so that a user can work out a hash cut in SQL."""

import numpy as np
import pyarrow as pa

from graphpipe.arrays.compiled import inline, kernel

_SPARK_SEED = 42
_P1, _P2, _P3, _P4, _P5 = np.array(
    [
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ],
    np.uint64,
)


def xxhash64(*columns: pa.Array | np.integer) -> np.ndarray:
    """Take arrays of int64 or of large strings, and constants of the width that Spark's has."""
    state = np.array([_SPARK_SEED])
    for column in columns:
        if isinstance(column, np.integer):
            data, offsets = np.array([column]).view(np.uint8), np.array([0, column.itemsize])
        elif column.type == pa.int64():
            data, offsets = column.to_numpy().view(np.uint8), np.arange(len(column) + 1) * 8
        elif len(column):
            _, ends, text = column.buffers()
            data = np.frombuffer(text, np.uint8)
            offsets = np.frombuffer(ends, np.int64, len(column) + 1, 8 * column.offset)
        else:
            data, offsets = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        starts, stops, state = np.broadcast_arrays(offsets[:-1], offsets[1:], state)
        state = _xxh64(data, starts.copy(), stops.copy(), state.copy())
    return state


@inline
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)


@inline
def _read(data: np.ndarray, at: int, size: int) -> np.uint64:
    word = np.uint64(0)
    for i in range(size):
        word |= np.uint64(data[np.uint64(at + i)]) << np.uint64(8 * i)
    return word


@inline
def _round(state: np.uint64, word: np.uint64) -> np.uint64:
    return _rotated(state + word * _P2, 31) * _P1


@kernel
def _xxh64(
    data: np.ndarray, starts: np.ndarray, stops: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    """Collet's XXH64 of each range of bytes."""
    result, zero = np.empty(len(seeds), np.int64), np.uint64(0)
    for i in range(len(seeds)):
        at, stop, seed = starts[i], stops[i], np.uint64(seeds[i])
        state = seed + _P5
        if stop - at >= 32:
            a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
            while stop - at >= 32:
                a, b = _round(a, _read(data, at, 8)), _round(b, _read(data, at + 8, 8))
                c, d = _round(c, _read(data, at + 16, 8)), _round(d, _read(data, at + 24, 8))
                at += 32
            state = _rotated(a, 1) + _rotated(b, 7) + _rotated(c, 12) + _rotated(d, 18)
            for lane in (a, b, c, d):
                state = (state ^ _round(zero, lane)) * _P1 + _P4
        state += np.uint64(stop - starts[i])
        while stop - at >= 8:
            state = _rotated(state ^ _round(zero, _read(data, at, 8)), 27) * _P1 + _P4
            at += 8
        if stop - at >= 4:
            state = _rotated(state ^ _read(data, at, 4) * _P1, 23) * _P2 + _P3
            at += 4
        for rest in range(at, stop):
            state = _rotated(state ^ _read(data, rest, 1) * _P5, 11) * _P1
        state = (state ^ state >> np.uint64(33)) * _P2
        state = (state ^ state >> np.uint64(29)) * _P3
        result[i] = np.int64(state ^ state >> np.uint64(32))
    return result
