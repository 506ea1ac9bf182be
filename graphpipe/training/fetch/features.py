"""Fetch features and labels by global id or by place. They travel as they are stored."""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.arrays import TypePaths, index_dtype
from graphpipe.format.manifest import ArrayEntry, TypeEntry
from graphpipe.limits import ID_BITS
from graphpipe.reading.arrays import find, tensor
from graphpipe.sampling.columns import Columns, row_bytes
from graphpipe.sampling.memory import places_of
from graphpipe.sampling.routing import Route, Router

STORED = "stored"


class RowArrays:
    """Some arrays of one node or edge type. Rows come as bytes, with the arrays side by side."""

    def __init__(self, router: Router, name: str, forms: Mapping[str, ArrayEntry]) -> None:
        self._router, self._name, self._forms = router, name, list(forms.values())
        self.columns = Columns(router.parts, forms)
        self._cached_ids, self._cached = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)

    def _owned(self, ids: np.ndarray) -> np.ndarray:
        offsets = self._router.types.offsets(self._name)
        return self.columns.gather(places_of(offsets, ids.astype(np.int64, copy=False)))

    def _asked(self, ids: np.ndarray) -> np.ndarray:
        route, count = (
            self._router.to_owners(self._name, ids),
            self._router.types.nodes[self._name]["count"],
        )
        return route.ask(
            ids if type(route) is Route else ids.astype(index_dtype(count)), self._owned
        )

    def of_vertices(self, ids: np.ndarray, owned: bool = False) -> np.ndarray:
        """If all who ask together have their vertices `owned`, nothing is sent."""
        if owned or not len(self._cached_ids):
            return self._owned(ids) if owned else self._asked(ids)
        rows, places = (
            np.empty((len(ids), self.columns.width), np.uint8),
            find(self._cached_ids, ids),
        )
        rows[places < 0] = self._asked(ids[places < 0])
        rows[places >= 0] = self._cached[places[places >= 0]]
        return rows

    def of_edges(self, places: np.ndarray) -> np.ndarray:
        return self._router.to_parts(places >> ID_BITS).ask(places, self.columns.gather)

    def keep(self, ids: np.ndarray) -> None:
        """Fetch some rows now, and never again. `ids` are ascending."""
        self._cached_ids, self._cached = ids, self._asked(ids)

    def as_stored(self, rows: np.ndarray) -> np.ndarray:
        """For a single array."""
        (form,) = self._forms
        return rows.view(form["dtype"]).reshape(len(rows), *form["shape"])


class Features(RowArrays):
    def __init__(
        self,
        router: Router,
        paths: TypePaths,
        entry: TypeEntry,
        dtype: torch.dtype | str = torch.float32,
    ) -> None:
        super().__init__(
            router, paths.name, {paths.feature(n): form for n, form in entry["features"].items()}
        )
        kinds = sorted({form["dtype"] for form in self._forms})
        if dtype == STORED and len(kinds) > 1:
            raise InputError(
                f"dtype='stored' needs features of one type, and {paths.name} has "
                f"{' and '.join(kinds)}. Give a torch dtype."
            )
        self._dtype = dtype
        scales = [
            form["transform"].get("scale", 1) if "transform" in form else 1 for form in self._forms
        ]
        widths = [math.prod(form["shape"]) for form in self._forms]
        self._scales = tensor(np.repeat(scales, widths)) if set(scales) != {1} else None
        runs = itertools.groupby(self._forms, lambda form: form["dtype"])
        self._runs = [(kind, sum(map(row_bytes, group))) for kind, group in runs]
        """The type and the bytes of each range of like columns."""

    def decoded(self, rows: np.ndarray) -> torch.Tensor:
        pieces = np.split(rows, np.cumsum([size for _, size in self._runs[:-1]], dtype=int), axis=1)
        stored = [
            tensor((piece.copy() if len(pieces) > 1 else piece).view(kind))
            for piece, (kind, _) in zip(pieces, self._runs, strict=True)
        ]
        if not isinstance(wanted := self._dtype, torch.dtype):
            return stored[0]
        wide = wanted if self._scales is None else torch.promote_types(wanted, torch.float32)
        x = (
            stored[0].to(wide)
            if len(stored) == 1
            else torch.cat([column.to(wide) for column in stored], 1)
        )
        return x if self._scales is None else x.mul_(self._scales.to(wide)).to(wanted)
