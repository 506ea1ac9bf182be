"""One edge type as a differentiable linear map across ranks."""

import contextlib
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import Holding
from graphpipe.training.layerwise.halo import Halo
from graphpipe.training.linear import LinearMap

_Csr = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""As plain tensors, which pickle."""
_LONG = 256
"""A row with more edges is scaled after it is summed, or the rounding of its scale would add up."""


class _Product(NamedTuple):
    matrix: torch.Tensor
    long_rows: torch.Tensor
    factors: torch.Tensor
    """What those owned rows still have to be multiplied by."""


class Adjacency:
    """One edge type as a linear map from the sources' owners to the targets' owners."""

    def __init__(self, holding: Holding, name: str, ends: np.ndarray, device: torch.device) -> None:
        src, _, dst = holding.types.triple(name)
        (sources, columns), (targets, rows) = (np.unique(end, return_inverse=True) for end in ends)
        self.sources = Halo(holding, src, sources, device)
        self.targets = Halo(holding, dst, targets, device)
        slots = tensor(np.stack([self.targets.slots[rows], self.sources.slots[columns]]))
        ones = torch.ones(slots.shape[1], dtype=torch.float64)
        shape = self.targets.size, self.sources.size
        counts = torch.sparse_coo_tensor(slots, ones, shape, check_invariants=False)
        self._counts = [_csr(matrix, device) for matrix in (counts, counts.t())]
        self._matrices: dict[tuple[str, bool, torch.dtype], _Product] = {}
        self.within_a_type = src == dst
        self.degrees = {
            side: halo.send_home(at.bincount(minlength=halo.size).double().to(device)[:, None])
            for side, halo, at in (("in", self.targets, slots[0]), ("out", self.sources, slots[1]))
        }
        most = max(
            (int(degrees.max()) for degrees in self.degrees.values() if len(degrees)), default=0
        )
        self._headroom = 2.0 ** max(holding.world.gather(most)).bit_length()
        self._scales = {"mean": self._mean_scales(), "gcn": self._gcn_scales()}
        """What makes a sum one of these: a factor for each source, and one for each target."""
        halos = (self.targets, self.degrees["in"]), (self.sources, self.degrees["out"])
        self._is_long = [halo.fetch(degrees)[:, 0] > _LONG for halo, degrees in halos]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_matrices": {}}

    def _mean_scales(self) -> tuple[torch.Tensor, torch.Tensor]:
        inward = self.degrees["in"]
        return inward.new_ones(self.sources.size, 1), self.targets.fetch(1 / inward.clamp(min=1))

    def _gcn_scales(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.within_a_type:
            before = after = (self.degrees["in"] + 1).rsqrt()
        else:
            before, after = (self.degrees[side].clamp(min=1).rsqrt() for side in ("out", "in"))
        return self.sources.fetch(before), self.targets.fetch(after)

    def _product(self, reduce: str, transposed: bool, dtype: torch.dtype) -> _Product:
        """Long rows are also divided by a power of two above every degree while they are added up.

        That changes no digit, and no partial sum can overflow.
        """
        crow, columns, values = self._counts[transposed]
        start, end = (self.targets, self.sources) if transposed else (self.sources, self.targets)
        long_rows, factors = crow[:0].long(), values[:0, None]
        if reduce == "gcn" and self.within_a_type:  # Each owned vertex is also its own source.
            owned = torch.arange(self.sources.owned, device=values.device)
            rows = torch.repeat_interleave(crow.diff().long())
            slots = torch.stack([torch.cat([rows, owned]), torch.cat([columns.long(), owned])])
            values, shape = torch.cat([values, values.new_ones(len(owned))]), (end.size, start.size)
            counts = torch.sparse_coo_tensor(slots, values, shape, check_invariants=False)
            crow, columns, values = _csr(counts, values.device)
        if scales := self._scales.get(reduce):
            before, after = scales[::-1] if transposed else scales
            is_long = self._is_long[transposed]
            first = after[:, 0].masked_fill(is_long, 1 / self._headroom)
            values = values * before[columns, 0] * first.repeat_interleave(crow.diff().long())
            long_rows = is_long[: end.owned].nonzero()[:, 0]
            factors = after[long_rows] * self._headroom
        with no_beta_warning():
            csr = crow, columns, values.to(dtype)
            matrix = torch.sparse_csr_tensor(*csr, (end.size, start.size), check_invariants=False)
        return _Product(matrix, long_rows, factors.to(dtype))

    def aggregate(self, x: torch.Tensor, reduce: str) -> torch.Tensor:
        maps = (partial(self._multiply, transposed=flip, reduce=reduce) for flip in (False, True))
        return LinearMap.apply(x, *maps)

    def _multiply(self, x: torch.Tensor, transposed: bool, reduce: str) -> torch.Tensor:
        """Rows travel in their own type. All else is done in at least float32, and cast last."""
        if torch.is_autocast_enabled(x.device.type):
            with torch.autocast(x.device.type, enabled=False):
                return self._multiply(x, transposed, reduce)
        start, end = (self.targets, self.sources) if transposed else (self.sources, self.targets)
        wide = torch.promote_types(x.dtype, torch.float32)
        if (key := (reduce, transposed, wide)) not in self._matrices:
            self._matrices[key] = self._product(*key)
        matrix, long_rows, factors = self._matrices[key]
        sums = x.new_empty(end.size, x.shape[1], dtype=wide)
        sums = end.send_home(sums.addmm_(matrix, start.fetch(x).to(wide), beta=0))
        if len(long_rows):
            sums[long_rows] *= factors
        return sums.to(x.dtype)


def _csr(counts: torch.Tensor, device: torch.device) -> _Csr:
    """The libraries behind torch's product take 32-bit indices, and would convert on each call."""
    with no_beta_warning():
        matrix = counts.coalesce().to_sparse_csr().to(device)
    kind = torch.int32 if max(*matrix.shape, len(matrix.values())) < 2**31 else torch.int64
    indices = (index.detach().to(kind) for index in (matrix.crow_indices(), matrix.col_indices()))
    return next(indices), next(indices), matrix.values().detach()


@contextlib.contextmanager
def no_beta_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        yield
