"""One edge type as a differentiable linear map across ranks."""

import contextlib
import itertools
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

_OWNED, _MIRRORS = 0, 1
_Block = tuple[int, int]
"""Of a matrix: which of those two its rows are, and which its columns."""
_Csr = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""As plain tensors, which pickle."""
_LONG = 256
"""A row with more edges is scaled after it is summed, or the rounding of its scale would add up."""


class _Product(NamedTuple):
    blocks: dict[_Block, torch.Tensor]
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
        self._counts: list[dict[_Block, _Csr]] = [{}, {}]
        """The edges between each two, and then the same transposed."""
        for row, column in itertools.product((_OWNED, _MIRRORS), repeat=2):
            counts = _counted(slots, _range(self.targets, row), _range(self.sources, column))
            self._counts[0][row, column] = _csr(counts, device)
            self._counts[1][column, row] = _csr(counts.t(), device)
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
        start, end = (self.targets, self.sources) if transposed else (self.sources, self.targets)
        scales, is_long, blocks = self._scales.get(reduce), self._is_long[transposed], {}
        long_rows = is_long[: end.owned if scales else 0].nonzero()[:, 0]
        factors = torch.zeros(0, 1)
        if scales:
            before, after = scales[::-1] if transposed else scales
            first = after[:, 0].masked_fill(is_long, 1 / self._headroom)
            factors = after[long_rows] * self._headroom
        for block, csr in self._counts[transposed].items():
            rows, columns = _range(end, block[0]), _range(start, block[1])
            has_loops = reduce == "gcn" and self.within_a_type and block == (_OWNED, _OWNED)
            crow, indices, values = _with_loops(*csr) if has_loops else csr
            if scales:
                of_rows = first[rows].repeat_interleave(crow.diff().long())
                values = values * before[columns][indices, 0] * of_rows
            with no_beta_warning():
                shape = rows.stop - rows.start, columns.stop - columns.start
                blocks[block] = torch.sparse_csr_tensor(
                    crow, indices, values.to(dtype), shape, check_invariants=False
                )
        return _Product(blocks, long_rows, factors.to(dtype))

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
        blocks, long_rows, factors = self._matrices[key]
        # All that needs no mirror is summed while those are on their way.
        arrived, owned = start.fetching(x), x.to(wide)
        partial_sums, sums = (_times(blocks[rows, _OWNED], owned) for rows in (_MIRRORS, _OWNED))
        mirrors = arrived().to(wide)
        add_others = end.sending_home(_times(blocks[_MIRRORS, _MIRRORS], mirrors, partial_sums))
        sums = add_others(_times(blocks[_OWNED, _MIRRORS], mirrors, sums))
        if len(long_rows):
            sums[long_rows] *= factors
        return sums.to(x.dtype)


def _times(matrix: torch.Tensor, x: torch.Tensor, onto: torch.Tensor | None = None) -> torch.Tensor:
    if not len(matrix.values()):
        return x.new_zeros(len(matrix), x.shape[1]) if onto is None else onto
    if onto is None:
        return x.new_empty(len(matrix), x.shape[1]).addmm_(matrix, x, beta=0)
    return onto.addmm_(matrix, x)


def _range(halo: Halo, which: int) -> slice:
    return slice(0, halo.owned) if which == _OWNED else slice(halo.owned, halo.size)


def _counted(slots: torch.Tensor, rows: slice, columns: slice) -> torch.Tensor:
    """Return a block of the matrix of edges."""
    low, high = torch.tensor([[rows.start, columns.start], [rows.stop, columns.stop]])[:, :, None]
    within = slots[:, ((slots >= low) & (slots < high)).all(0)] - low
    ones, shape = torch.ones(within.shape[1], dtype=torch.float64), (high - low)[:, 0].tolist()
    return torch.sparse_coo_tensor(within, ones, shape, check_invariants=False)


def _with_loops(crow: torch.Tensor, columns: torch.Tensor, values: torch.Tensor) -> _Csr:
    """Make each vertex its own source, once more."""
    owned = torch.arange(count := len(crow) - 1, device=values.device)
    rows = torch.repeat_interleave(crow.diff().long())
    slots = torch.stack([torch.cat([rows, owned]), torch.cat([columns.long(), owned])])
    values = torch.cat([values, values.new_ones(count)])
    counts = torch.sparse_coo_tensor(slots, values, (count, count), check_invariants=False)
    return _csr(counts, values.device)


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
