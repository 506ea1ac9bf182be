"""Fetch a type's features, side by side, in the dtype that a model takes."""

import itertools
import math

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.arrays import NodePaths, TypePaths
from graphpipe.format.manifest import TypeEntry
from graphpipe.reading.arrays import find, tensor
from graphpipe.sampling.columns import Columns, row_bytes
from graphpipe.sampling.routing import Router

STORED = "stored"


class Features(Columns[torch.Tensor]):
    def __init__(
        self,
        router: Router,
        paths: TypePaths,
        entry: TypeEntry,
        dtype: torch.dtype | str = torch.float32,
    ) -> None:
        super().__init__(router, {paths.feature(n): form for n, form in entry["features"].items()})
        forms = entry["features"].values()
        kinds = sorted({form["dtype"] for form in forms})
        if dtype == STORED and len(kinds) > 1:
            raise InputError(
                f"dtype='stored' needs features of one type, and {paths.name} has "
                f"{' and '.join(kinds)}. Give a torch dtype."
            )
        self._dtype = dtype
        scales = [form["transform"].get("scale", 1) if "transform" in form else 1 for form in forms]
        widths = [math.prod(form["shape"]) for form in forms]
        self._scales = tensor(np.repeat(scales, widths)) if set(scales) != {1} else None
        runs = itertools.groupby(forms, lambda form: form["dtype"])
        self._runs = [(kind, sum(map(row_bytes, group))) for kind, group in runs]
        """The type and the bytes of each range of like columns."""
        self._cached_ids, self._cached = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)

    def keep(self, node_type: str, ids: np.ndarray) -> None:
        """Fetch some rows now, and never again. `ids` are ascending."""
        self._cached_ids, self._cached = ids, self._asked(node_type, ids)

    def of_vertices(self, node_type: str, ids: np.ndarray) -> torch.Tensor:
        if not len(self._cached_ids):
            return super().of_vertices(node_type, ids)
        rows, places = np.empty((len(ids), self._width), np.uint8), find(self._cached_ids, ids)
        rows[places < 0] = self._asked(node_type, ids[places < 0])
        rows[places >= 0] = self._cached[places[places >= 0]]
        return self._decoded(rows)

    def _decoded(self, rows: np.ndarray) -> torch.Tensor:
        pieces = np.split(rows, np.cumsum([size for _, size in self._runs[:-1]], dtype=int), axis=1)
        stored = [
            tensor((piece.copy() if len(pieces) > 1 else piece).view(kind))
            for piece, (kind, _) in zip(pieces, self._runs, strict=True)
        ]
        if not isinstance(wanted := self._dtype, torch.dtype):
            return stored[0]
        wide = wanted if self._scales is None else torch.promote_types(wanted, torch.float32)
        columns = [column.to(wide) for column in stored]
        x = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
        return x if self._scales is None else x.mul_(self._scales.to(wide)).to(wanted)


def features_by_type(
    router: Router, paths: type[TypePaths], dtype: torch.dtype | str = torch.float32
) -> dict[str, Features]:
    """Return those of the node types, or of the edge types, that have any."""
    entries = router.types.nodes if paths is NodePaths else router.types.edges
    return {n: Features(router, paths(n), e, dtype) for n, e in entries.items() if e["features"]}
