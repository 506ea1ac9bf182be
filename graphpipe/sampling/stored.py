"""The stored edges of one type, as the kernels see them."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from graphpipe.arrays.ops import group
from graphpipe.format.arrays import EdgePaths
from graphpipe.limits import ID_BITS
from graphpipe.reading.arrays import find
from graphpipe.reading.files import PartFiles
from graphpipe.reading.visibility import Visibility
from graphpipe.sampling import kernels
from graphpipe.sampling.births import Timeline
from graphpipe.sampling.memory import Addressing, address_of, copy_rows, read_at_random
from graphpipe.sampling.routing import Router

NONE = np.zeros(0, np.int64)


@dataclass
class StoredEdges(Addressing):
    router: Router
    name: str
    visible: Visibility
    by_time: bool = False
    weight: str | None = None
    copies: Mapping[int, np.ndarray] = field(default_factory=dict)
    """By field, they make one more part after the run's. Its `indices` are global ids."""
    timelines: Mapping[int, Timeline] = field(default_factory=dict)
    """By part."""

    def __post_init__(self) -> None:
        types, paths = self.router.types, EdgePaths(self.name)
        self._types, self._parts, self._paths = types, self.router.parts, paths
        self.row_type, self.column_type = types.rows(self.name), types.columns(self.name)
        self.beside = [kernels.TIMES] * self.by_time + [kernels.WEIGHTS] * bool(self.weight)
        """The fields with a value per edge that the kernels need."""

    @functools.cached_property
    def mapped(self) -> tuple[np.ndarray, dict[int, dict[int, np.ndarray]]]:
        """Return the table, and by part the arrays whose addresses it has."""
        table = np.zeros((self._types.parts + 1, kernels.FIELDS), np.int64)
        arrays = {number: self._arrays(files) for number, files in self._parts.items()}
        arrays[-1] = {kernels.INDICES: NONE, kernels.MIRRORS: NONE, **self.copies}
        for number, mapped in arrays.items():
            table[number, list(mapped)] = [address_of(array) for array in mapped.values()]
            for array in mapped.values() if self.router.is_on_disk else ():
                read_at_random(array)
            table[number, kernels.WIDTH] = mapped[kernels.INDICES].itemsize
        for number, files in self._parts.items():
            mapped = arrays[number]
            counts = {
                kernels.FIRST: files.first(self.column_type),
                kernels.OWNED: files.owned(self.column_type),
                kernels.LOCALS: files.owned(self.column_type) + len(mapped[kernels.MIRRORS]),
                kernels.HELD_COUNT: len(mapped[kernels.HELD]),
                kernels.ROWS: len(mapped[kernels.INDPTR]) - 1,
                kernels.EDGES: len(mapped[kernels.INDICES]),
                kernels.ORDER_WIDTH: mapped.get(kernels.ORDER, NONE).itemsize,
            }
            table[number, list(counts)] = list(counts.values())
        table[-1, [kernels.OWNED, kernels.LOCALS]] = self._types.nodes[self.column_type]["count"]
        return table, arrays

    def _arrays(self, files: PartFiles) -> dict[int, np.ndarray]:
        arrays = {
            kernels.INDPTR: files.array(self._paths.indptr),
            kernels.INDICES: files.array(self._paths.indices, in_places=True),
            kernels.HUB_ROWS: files.array(self._paths.hub_rows),
            kernels.MIRRORS: files.mirrors(self.column_type),
            kernels.ROW_MIRRORS: files.mirrors(self.row_type),
        }
        if self.weight:
            arrays[kernels.WEIGHTS] = files.array(self._paths.feature(self.weight), in_places=True)
        if not self.by_time:
            return arrays | {kernels.HELD: self.visible.positions(files, self.name)}
        times, order = self.timelines.get(files.number) or (
            files.array(file, in_places=True) for file in (self._paths.time, self._paths.time_order)
        )
        held = self.visible.positions_in(order, files, self.name)
        return arrays | {kernels.TIMES: times, kernels.ORDER: order, kernels.HELD: held}

    def csr(self) -> kernels.MappedCsr:
        """Return it with no weights, and without the pieces of split rows."""
        offsets, bounds = self._types.offsets(self.row_type), np.zeros(1, np.int64)
        pieces = NONE.reshape(0, kernels.KEPT)
        return kernels.MappedCsr(offsets, self.mapped[0], NONE, bounds, pieces, bounds, 0)

    def values(self, key: int, places: np.ndarray) -> np.ndarray:
        """Read one of the fields `beside` the edges."""
        weight = (
            self._types.weight(self.weight or "", self.name) if key == kernels.WEIGHTS else None
        )
        rows = np.empty(len(places), weight["dtype"] if weight else np.int64)
        addresses, sizes = self.mapped[0][None, :, key], np.array([rows.itemsize])
        copy_rows(addresses, sizes, places, (0, 0), address_of(rows))
        return rows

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
            asked = order[bounds[part] : bounds[part + 1]]
            files = self._parts[part]
            arrays = self.mapped[1][part]
            rows = find(arrays[kernels.HUB_ROWS], files.to_local(self.row_type, listed[asked, 0]))
            if np.any(rows < 0):
                fault = "lacks a row that another part's hub_pieces.npy lists"
                raise files.damaged(self._paths.hub_rows, fault)
            start, stop = arrays[kernels.INDPTR][files.owned(self.row_type) + rows + [[0], [1]]]
            if np.any(stop - start != listed[asked, 2]):
                fault = "has another row length than another part's hub_pieces.npy lists"
                raise files.damaged(self._paths.indptr, fault)
            low, high = np.searchsorted(arrays[kernels.HELD], [start, stop])
            kept = stop - start - (high - low)
            spans[asked, : kernels.KEPT + 1] = np.column_stack(
                [listed[asked, 1], start, low, high, kept]
            )
        spans[:, kernels.TOTAL] = spans[:, kernels.KEPT]
        return spans
