"""Gather rows from like arrays of many parts, as the bytes that are stored."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from graphpipe.format.manifest import ArrayEntry
from graphpipe.limits import ID_BITS
from graphpipe.reading.files import PartFiles
from graphpipe.sampling.memory import Addressing, address_of, copy_rows

INTEGERS: ArrayEntry = {"dtype": "int64", "shape": []}


def row_bytes(form: ArrayEntry) -> int:
    return np.dtype(form["dtype"]).itemsize * math.prod(form["shape"])


class Columns(Addressing):
    """A part's files are opened when it is first asked for."""

    def __init__(self, parts: Mapping[int, PartFiles], forms: Mapping[str, ArrayEntry]) -> None:
        """`forms` is by file."""
        self._parts, self._files = parts, list(forms)
        self._sizes = np.array([row_bytes(form) for form in forms.values()], np.int64)
        self.width = int(self._sizes.sum())

    @functools.cached_property
    def mapped(self) -> tuple[np.ndarray, dict[int, list[np.ndarray]]]:
        return np.zeros((len(self._files), max(self._parts, default=0) + 1), np.int64), {}

    def check_whole(self, parts: Iterable[PartFiles]) -> None:
        """Call it before all rows of these parts are gathered."""
        for files, file in itertools.product(parts, self._files):
            files.path(file)

    def gather(self, places: np.ndarray) -> np.ndarray:
        addresses, arrays = self.mapped
        if len(arrays) < len(self._parts):
            parts = places >> ID_BITS
            for part in np.unique(parts[addresses[0, parts] == 0]).tolist():
                arrays[part] = [
                    self._parts[part].array(file, in_places=True) for file in self._files
                ]
                addresses[:, part] = [address_of(array) for array in arrays[part]]
        rows = np.empty((len(places), self.width), np.uint8)  # NumPy asks for huge pages.
        copy_rows(addresses, self._sizes, places, address_of(rows))
        return rows
