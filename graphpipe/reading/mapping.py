"""Map `.npy` files without holding them open, and within the system's limit of mappings."""

import math
import os
import weakref

import numpy as np
import pyarrow as pa

from graphpipe.reading.arrays import import_torch

MOST_MAPPINGS = 40_000
"""Linux allows a process 65,530 by default, and the libraries and the allocator need some."""
_PAGE_BYTES = 4096

_live: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()
_caches: "weakref.WeakSet[ArrayCache]" = weakref.WeakSet()


class ArrayCache:
    """Arrays by name, which are all let go when mappings run short."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ArrayCache, ()  # Pickling a mapped array would copy it.

    def add(self, name: str, array: np.ndarray) -> np.ndarray:
        self.arrays[name] = array
        _caches.add(self)
        return array


def load(path: str, writable: bool) -> np.ndarray:
    """Pages are shared, and writes never reach the file. Raises ValueError for a bad header."""
    with open(path, "rb") as file:
        np.lib.format.read_magic(file)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
        start, size = file.tell(), os.fstat(file.fileno()).st_size
    if by_column or dtype.hasobject or start + math.prod(shape) * dtype.itemsize != size:
        raise ValueError("its header does not fit its size")
    return _bytes_of(path, size, writable)[start:].view(dtype).reshape(shape)


def _bytes_of(path: str, size: int, writable: bool) -> np.ndarray:
    """Python's own `mmap` would keep a descriptor for each file."""
    while len(_live) >= MOST_MAPPINGS and _caches:
        _caches.pop().arrays.clear()
    if len(_live) >= MOST_MAPPINGS or (size <= _PAGE_BYTES and not writable):
        return np.fromfile(path, np.uint8)
    if writable:
        library = import_torch()
        data = library.from_file(path, False, size, dtype=library.uint8, device="cpu").numpy()
    else:
        with pa.memory_map(path) as mapped:
            data = np.frombuffer(mapped.read_buffer(), np.uint8)
    _live[id(data)] = data  # Views of it keep it alive.
    return data
