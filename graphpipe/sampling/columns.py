"""Fetch rows from like arrays of many parts. They travel as the bytes that are stored."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from graphpipe.format.arrays import index_dtype
from graphpipe.format.manifest import ArrayEntry
from graphpipe.limits import ID_BITS
from graphpipe.reading.files import PartFiles
from graphpipe.sampling.memory import (
    Addressing,
    address_of,
    copy_rows,
    places_of,
    read_at_random,
    will_read,
)
from graphpipe.sampling.routing import Route, Router, split_like

T = TypeVar("T")
INTEGERS: ArrayEntry = {"dtype": "int64", "shape": []}


def row_bytes(form: ArrayEntry) -> int:
    return np.dtype(form["dtype"]).itemsize * math.prod(form["shape"])


class Columns(Addressing, ABC, Generic[T]):
    """Some arrays of one node or edge type. A part's files are opened when it is first asked."""

    def __init__(self, router: Router, forms: Mapping[str, ArrayEntry]) -> None:
        """`forms` is by file."""
        self._router, self._parts, self._files = router, router.parts, list(forms)
        self._sizes = np.array([row_bytes(form) for form in forms.values()], np.int64)
        self.row_bytes = int(self._sizes.sum())

    @functools.cached_property
    def mapped(self) -> tuple[np.ndarray, dict[int, list[np.ndarray]]]:
        return np.zeros((len(self._files), max(self._parts, default=0) + 1), np.int64), {}

    def check_whole(self, parts: Iterable[PartFiles]) -> None:
        """Call it before all rows of these parts are fetched."""
        for files, file in itertools.product(parts, self._files):
            files.path(file)

    def at(self, places: np.ndarray) -> T:
        return self.at_each([places])[0]

    def at_each(self, batches: Sequence[np.ndarray]) -> list[T]:
        """Several batches' places take the round trips of one."""
        places = np.concatenate(batches)
        rows = self._router.to_parts(places >> ID_BITS).ask(places, self._gather)
        pieces = split_like(rows, batches)
        return [self._decoded(piece.copy() if len(pieces) > 1 else piece) for piece in pieces]

    def of_vertices(self, node_type: str, ids: np.ndarray) -> T:
        return self._decoded(self._asked(node_type, ids))

    @abstractmethod
    def _decoded(self, rows: np.ndarray) -> T:
        """Take rows of bytes, with the arrays side by side."""

    def _asked(self, node_type: str, ids: np.ndarray) -> np.ndarray:
        route = self._router.to_owners(node_type, ids)
        offsets = self._router.types.offsets(node_type)

        def answer(asked: np.ndarray) -> np.ndarray:
            return self._gather(places_of(offsets, asked.astype(np.int64, copy=False)))

        sent = ids if type(route) is Route else ids.astype(index_dtype(offsets[-1]))
        return route.ask(sent, answer)

    def _gather(
        self, places: np.ndarray, held: tuple[int, int] = (0, 0), spare: int = 0
    ) -> np.ndarray:
        """See `copy_rows`. The `spare` rows after them are zeros."""
        addresses, arrays = self.mapped
        if len(arrays) < len(self._parts):
            parts = places[places >= 0] >> ID_BITS
            for part in np.unique(parts[addresses[0, parts] == 0]).tolist():
                arrays[part] = [
                    self._parts[part].array(file, in_places=True) for file in self._files
                ]
                addresses[:, part] = [address_of(array) for array in arrays[part]]
                for array in arrays[part] if self._router.is_on_disk else ():
                    read_at_random(array)
        if self._router.is_on_disk:
            will_read(addresses, self._sizes, places)
        rows = np.empty((len(places) + spare, self.row_bytes), np.uint8)  # NumPy takes huge pages.
        copy_rows(addresses, self._sizes, places, held, address_of(rows))
        rows[len(places) :] = 0
        return rows


class Column(Columns[np.ndarray]):
    """A single array, whose rows come as they are stored."""

    def __init__(self, router: Router, file: str, form: ArrayEntry = INTEGERS) -> None:
        super().__init__(router, {file: form})
        self.form = form

    def _decoded(self, rows: np.ndarray) -> np.ndarray:
        return rows.view(self.form["dtype"]).reshape(len(rows), *self.form["shape"])
