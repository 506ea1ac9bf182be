"""The stored edges of one type, as the kernels see them."""

import functools

import numpy as np

from graphpipe.arrays.ops import group
from graphpipe.format.layout import EdgePaths
from graphpipe.limits import ID_BITS
from graphpipe.reading.arrays import find
from graphpipe.reading.files import PartFiles
from graphpipe.sampling import kernels
from graphpipe.sampling.held_out import HeldOut
from graphpipe.sampling.memory import Addressing, address_of
from graphpipe.sampling.routing import Router

NONE = np.zeros(0, np.int64)


class Stored(Addressing):
    """After the run's parts comes one more, whose `indices` are the global ids in `copies`."""

    def __init__(
        self, router: Router, name: str, hidden: HeldOut, copies: np.ndarray = NONE
    ) -> None:
        self._types, self._parts, self._hidden = router.types, router.parts, hidden
        self._name, self._paths, self._copies = name, EdgePaths(name), copies
        self.row_type, self.column_type = router.types.rows(name), router.types.columns(name)

    @functools.cached_property
    def mapped(self) -> tuple[np.ndarray, dict[int, dict[int, np.ndarray]]]:
        """Return the table, and by part the arrays whose addresses it has."""
        table, count = (
            np.zeros((self._types.parts + 1, kernels.FIELDS), np.int64),
            self._types.nodes[self.column_type]["count"],
        )
        arrays = {number: self._arrays(files) for number, files in self._parts.items()}
        arrays[-1] = {kernels.INDICES: self._copies, kernels.MIRRORS: NONE}
        for number, own in arrays.items():
            table[number, list(own)] = [address_of(array) for array in own.values()]
            table[number, kernels.WIDTH] = own[kernels.INDICES].itemsize
        for number, files in self._parts.items():
            own = arrays[number]
            counts = {
                kernels.FIRST: files.first(self.column_type),
                kernels.OWNED: files.owned(self.column_type),
                kernels.LOCALS: files.owned(self.column_type) + len(own[kernels.MIRRORS]),
                kernels.HELD_COUNT: len(own[kernels.HELD]),
                kernels.ROWS: len(own[kernels.INDPTR]) - 1,
            }
            table[number, list(counts)] = list(counts.values())
        table[-1, [kernels.OWNED, kernels.LOCALS]] = count
        return table, arrays

    def _arrays(self, files: PartFiles) -> dict[int, np.ndarray]:
        return {
            kernels.INDPTR: files.array(self._paths.indptr),
            kernels.INDICES: files.array(self._paths.indices),
            kernels.HUB_ROWS: files.array(self._paths.hub_rows),
            kernels.MIRRORS: files.mirrors(self.column_type),
            kernels.ROW_MIRRORS: files.mirrors(self.row_type),
            kernels.HELD: self._hidden.positions(files, self._name),
        }

    def csr(self) -> kernels.Csr:
        """Return it without the pieces of split rows."""
        offsets, bounds = (
            self._types.offsets(self.row_type),
            np.zeros(self._types.parts + 1, np.int64),
        )
        return kernels.Csr(
            offsets,
            self.mapped[0],
            NONE,
            bounds,
            bounds[:1],
            NONE.reshape(0, kernels.KEPT),
            bounds[:1],
        )

    def neighbors(self, places: np.ndarray) -> np.ndarray:
        found = kernels.neighbors_at(self.mapped[0], places)
        if found.min(initial=0) < 0:
            files = self._parts[int(places[found.argmin()]) >> ID_BITS]
            raise files.damaged(self._paths.indices, "is out of order or out of range")
        return found

    def ends(self, places: np.ndarray) -> np.ndarray:
        """Return a row of source and target for each edge."""
        ends = [self.neighbors(places), kernels.rows_at(self.csr(), places)]
        return np.column_stack(ends if self._types.row_side == "in" else ends[::-1])

    def spans_of_pieces(self, listed: np.ndarray) -> np.ndarray:
        """Take rows as in `hub_pieces.npy`, but with global ids. Their parts must be here."""
        spans = np.zeros((len(listed), kernels.SPAN), np.int64)
        order, bounds = group(listed[:, 1], self._types.parts)
        for part in np.flatnonzero(np.diff(bounds)).tolist():
            own, files, arrays = (
                order[bounds[part] : bounds[part + 1]],
                self._parts[part],
                self.mapped[1][part],
            )
            rows = find(arrays[kernels.HUB_ROWS], files.to_local(self.row_type, listed[own, 0]))
            if np.any(rows < 0):
                fault = "lacks a row that another part's hub_pieces.npy lists"
                raise files.damaged(self._paths.hub_rows, fault)
            start, stop = arrays[kernels.INDPTR][files.owned(self.row_type) + rows + [[0], [1]]]
            if np.any(stop - start != listed[own, 2]):
                fault = "has another row length than another part's hub_pieces.npy lists"
                raise files.damaged(self._paths.indptr, fault)
            low, high = np.searchsorted(arrays[kernels.HELD], [start, stop])
            kept = stop - start - (high - low)
            spans[own, : kernels.KEPT + 1] = np.column_stack(
                [listed[own, 1], start, low, high, kept]
            )
        spans[:, kernels.TOTAL] = spans[:, kernels.KEPT]
        return spans
