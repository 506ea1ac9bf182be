"""One edge type as a differentiable linear map across ranks."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import Holding
from graphpipe.training.layerwise.halo import Halo


class _Scales(NamedTuple):
    """What makes a sum a mean, or `gcn`. A factor of None is 1."""

    sources: torch.Tensor | None = None
    """For each row of the sources' halo."""
    targets: torch.Tensor | None = None
    loops: torch.Tensor | None = None
    """What each owned vertex adds to itself."""


class Adjacency:
    """One edge type as a linear map from the sources' owners to the targets' owners."""

    def __init__(self, holding: Holding, name: str, ends: np.ndarray, device: torch.device) -> None:
        src, _, dst = holding.types.triple(name)
        (sources, columns), (targets, rows) = (np.unique(end, return_inverse=True) for end in ends)
        self.sources = Halo(holding, src, sources, device)
        self.targets = Halo(holding, dst, targets, device)
        slots = tensor(np.stack([self.targets.slots[rows], self.sources.slots[columns]]))
        ones, shape = (
            torch.ones(slots.shape[1], dtype=torch.float64),
            (self.targets.size, self.sources.size),
        )
        counts = torch.sparse_coo_tensor(slots, ones, shape, check_invariants=False)
        with _no_beta_warning():
            matrices = [m.coalesce().to_sparse_csr().to(device) for m in (counts, counts.t())]
        # As plain tensors, which pickle.
        self._csr = [(m.crow_indices().detach(), m.col_indices().detach()) for m in matrices]
        self._counts = {torch.float64: [m.values().detach() for m in matrices]}
        self.degrees = {
            side: self.multiply(torch.ones(halo.owned, 1, dtype=torch.float64, device=device), flip)
            for side, halo, flip in (("in", self.sources, False), ("out", self.targets, True))
        }
        most = max((int(own.max()) for own in self.degrees.values() if len(own)), default=0)
        self._headroom = 2.0 ** max(holding.world.gather(most)).bit_length()
        self.scales = self._scales(src == dst)

    def _scales(self, within_a_type: bool) -> dict[str, _Scales]:
        inward, outward = self.degrees["in"], self.degrees["out"]
        if within_a_type:
            root = (inward + 1).rsqrt()
            gcn = _Scales(self.sources.fetch(root), self.targets.fetch(root), 1 / (inward + 1))
        else:
            before, after = (degrees.clamp(min=1).rsqrt() for degrees in (outward, inward))
            gcn = _Scales(self.sources.fetch(before), self.targets.fetch(after))
        mean = _Scales(torch.ones(1, 1).to(inward), self.targets.fetch(1 / inward.clamp(min=1)))
        return {"sum": _Scales(), "mean": mean, "gcn": gcn}

    def multiply(
        self,
        x: torch.Tensor,
        transposed: bool,
        scales: _Scales = _Scales(),  # noqa: B008
    ) -> torch.Tensor:
        """Rows travel in their own type. All else is done in at least float32, and cast last.

        Scaled rows are also divided by a power of two above every degree while they are added
        up. That changes no digit, and no partial sum can overflow.
        """
        start, end = (self.targets, self.sources) if transposed else (self.sources, self.targets)
        before, after = scales[1::-1] if transposed else scales[:2]
        wide = torch.promote_types(x.dtype, torch.float32)
        if wide not in self._counts:
            self._counts[wide] = [counts.to(wide) for counts in self._counts[torch.float64]]
        with torch.autocast(x.device.type, enabled=False), _no_beta_warning():
            matrix = torch.sparse_csr_tensor(
                *self._csr[transposed],
                self._counts[wide][transposed],
                (end.size, start.size),
                check_invariants=False,
            )
            rows = start.fetch(x).to(wide)
            if before is None or after is None:
                return end.send_home(matrix @ rows).to(x.dtype)
            sums = end.send_home(matrix @ rows.mul_((before / self._headroom).to(wide)))
            sums *= (after[: end.owned] * self._headroom).to(wide)
            if scales.loops is not None:
                sums.addcmul_(x.to(wide), scales.loops.to(wide))
            return sums.to(x.dtype)


@contextlib.contextmanager
def _no_beta_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        yield


class Aggregation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, adjacency: Adjacency, transposed: bool, reduce: str
    ) -> torch.Tensor:
        ctx.inverse = adjacency, not transposed, reduce
        return adjacency.multiply(x, transposed, adjacency.scales[reduce])

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return Aggregation.apply(gradients[0], *ctx.inverse), None, None, None
