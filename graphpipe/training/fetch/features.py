"""Fetch a type's features, side by side, in the dtype that a model takes."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.arrays import NodePaths, TypePaths
from graphpipe.format.manifest import TypeEntry
from graphpipe.limits import ID_BITS
from graphpipe.reading.arrays import find, tensor
from graphpipe.sampling.columns import Columns, row_bytes
from graphpipe.sampling.memory import address_of, places_of
from graphpipe.sampling.numbering import relabel
from graphpipe.sampling.routing import Router, split_like
from graphpipe.sampling.stored import NONE
from graphpipe.training.fetch.router import RankRouter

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
        stored = tensor(np.zeros(0, kinds[0])).dtype
        self.dtype = dtype if isinstance(dtype, torch.dtype) else stored
        scales = [form["transform"].get("scale", 1) if "transform" in form else 1 for form in forms]
        widths = [math.prod(form["shape"]) for form in forms]
        is_scaled = set(scales) != {1} and dtype != STORED
        self.width, self._exact = sum(widths), torch.promote_types(self.dtype, torch.float32)
        self._scales = tensor(np.repeat(scales, widths)) if is_scaled else None
        runs = itertools.groupby(forms, lambda form: form["dtype"])
        self._runs = [(kind, sum(map(row_bytes, group))) for kind, group in runs]
        """The type and the bytes of each range of like columns."""
        self._cached_ids, self._cached = np.zeros(0, np.int64), np.zeros((0, 0), np.uint8)

    def keep(self, node_type: str, ids: np.ndarray) -> None:
        """Fetch some rows now, and never again. `ids` are ascending."""
        self._cached_ids, self._cached = ids, self._asked(node_type, ids)

    def of_vertices(self, node_type: str, ids: np.ndarray) -> torch.Tensor:
        return self.of_batches(node_type, [ids])[0]

    def of_batches(self, node_type: str, batches: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """A row of another rank travels once for all batches, unless it is cached."""
        router, ids, held = self._router, np.concatenate(batches), (0, 0)
        places = places_of(offsets := router.types.offsets(node_type), ids)
        if isinstance(router, RankRouter):
            far = np.flatnonzero(~router.is_here[places >> ID_BITS])
            distinct, which = relabel(NONE, ids[far], int(offsets[-1]))
            is_missing = (cached := find(self._cached_ids, distinct)) < 0
            arrived = self._asked(node_type, distinct[is_missing])
            places[far] = ~np.where(is_missing, 2 * is_missing.cumsum() - 1, 2 * cached)[which]
            held = address_of(self._cached), address_of(arrived)
        return [self._decoded(self._gather(own, held)) for own in split_like(places, batches)]

    def _decoded(self, rows: np.ndarray) -> torch.Tensor:
        return self._as(rows, self.dtype)

    def _as(self, rows: np.ndarray, wanted: torch.dtype) -> torch.Tensor:
        pieces = np.split(rows, np.cumsum([size for _, size in self._runs[:-1]], dtype=int), axis=1)
        wide = wanted if self._scales is None else torch.promote_types(wanted, torch.float32)
        columns = [
            tensor((piece.copy() if len(pieces) > 1 else piece).view(kind)).to(wide)
            for piece, (kind, _) in zip(pieces, self._runs, strict=True)
        ]
        x = columns[0] if len(columns) == 1 else torch.cat(columns, 1)
        return x if self._scales is None else x.mul_(self._scales.to(wide)).to(wanted)


def features_by_type(
    router: Router, paths: type[TypePaths], dtype: torch.dtype | str = torch.float32
) -> dict[str, Features]:
    """Return those of the node types, or of the edge types, that have any."""
    entries = router.types.nodes if paths is NodePaths else router.types.edges
    return {n: Features(router, paths(n), e, dtype) for n, e in entries.items() if e["features"]}
