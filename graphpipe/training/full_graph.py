"""Differentiable neighbour aggregation over a graph that is spread across ranks."""

import contextlib
import math
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.run import Run
from graphpipe.reading.types import EdgeTypeName
from graphpipe.training import content
from graphpipe.training.halo import Halo
from graphpipe.training.world import Holding, World


class _Scales(NamedTuple):
    """What makes a sum a mean, or `gcn`. A factor of None is 1."""

    sources: torch.Tensor | None = None
    """For each row of the sources' halo."""
    targets: torch.Tensor | None = None
    loops: torch.Tensor | None = None
    """What each owned vertex adds to itself."""


class _Adjacency:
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


class _Aggregation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, adjacency: _Adjacency, transposed: bool, reduce: str
    ) -> torch.Tensor:
        ctx.inverse = adjacency, not transposed, reduce
        return adjacency.multiply(x, transposed, adjacency.scales[reduce])

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return _Aggregation.apply(gradients[0], *ctx.inverse), None, None, None


class FullGraph:
    """A rank's share of a run. Every tensor has a row per vertex that its parts own.

    All ranks must make it, aggregate, and run backward together. With no process group, one
    process holds every part. Edges of the `held_out` splits, by default all but `train`,
    neither carry messages nor count in degrees.
    """

    def __init__(
        self,
        run: Run,
        parts: Iterable[int] | None = None,
        *,
        device: torch.device | str | None = None,
        held_out: Iterable[str] | None = None,
        group: Any = None,
    ) -> None:
        self._world = World(group)
        self._holding = holding = Holding(run, parts, self._world)
        self._types, self._device = holding.types, torch.device(device or self._world.device)
        hidden = content.HeldOut(self._types, held_out)

        def read(name: str) -> np.ndarray:
            ends = [files.global_ends(name)[:, hidden.kept(files, name)] for files in holding.files]
            return np.concatenate([np.zeros((2, 0), np.int64), *ends], axis=1)

        self._adjacency = {
            name: _Adjacency(holding, name, self._world.together(partial(read, name)), self._device)
            for name in self._types.edges
        }
        self._world.bytes_sent = 0

    def __deepcopy__(self, _: object) -> "FullGraph":
        """Nothing in it changes, so the copies of a model share it."""
        return self

    @property
    def bytes_sent(self) -> int:
        """What this rank's aggregations have sent to other ranks, forward and backward."""
        return self._world.bytes_sent

    def aggregate(
        self, x: torch.Tensor, reduce: str = "sum", edge_type: EdgeTypeName = None
    ) -> torch.Tensor:
        """Combine the rows `x` of each target's sources: by `sum`, `mean` or `gcn`.

        Within a node type, `gcn` adds a self-loop to every vertex and scales an edge by both
        ends' `in_degree ** -0.5`. Between types it adds none, and a source uses its out-degree.
        """
        src = self._types.triple(edge_type)[0]
        adjacency = self._adjacency[self._types.edge(edge_type)]
        if len(x) != adjacency.sources.owned or not x.is_floating_point():
            raise InputError(
                f"x must be floating-point, with a row for each of the {adjacency.sources.owned:,} "
                f"{src} vertices that this rank owns. It is {x.dtype} with {len(x):,}."
            )
        rows = x.reshape(len(x), math.prod(x.shape[1:]))
        kind = choose(reduce, list(adjacency.scales), "reduction")
        result = _Aggregation.apply(rows, adjacency, False, kind)
        return result.reshape(len(result), *x.shape[1:])

    def degrees(self, edge_type: EdgeTypeName = None, *, side: str = "out") -> torch.Tensor:
        """Count the edges that carry messages."""
        self._types.end(edge_type, side)
        return self._adjacency[self._types.edge(edge_type)].degrees[side][:, 0].long()

    def global_ids(self, node_type: str | None = None) -> torch.Tensor:
        return self._joined([self._holding.owned_ids(self._types.node(node_type))])

    def features(self, node_type: str | None = None) -> torch.Tensor:
        """Return all of a node type's features side by side, as float32."""
        name = self._types.node(node_type)
        if not (entry := self._types.nodes[name])["features"]:
            raise InputError(
                f"The node type {name} has no features. Name some in the job's settings."
            )
        rows = [content.inputs(f, f"nodes/{name}", entry, slice(None)) for f in self._holding.files]
        return self._joined([content.no_inputs(entry), *rows])

    def labels(self, node_type: str | None = None) -> torch.Tensor:
        file, entry = (
            self._types.label_file(node_type),
            self._types.nodes[self._types.node(node_type)],
        )
        return self._joined(
            [content.no_labels(entry), *(f.array(file) for f in self._holding.files)]
        )

    def mask(self, split: str, node_type: str | None = None) -> torch.Tensor:
        file, name = self._types.split_file(split, node_type), self._types.node(node_type)
        masks = [np.isin(np.arange(f.owned(name)), f.array(file)) for f in self._holding.files]
        return self._joined([np.zeros(0, bool), *masks])

    def _joined(self, arrays: list[np.ndarray]) -> torch.Tensor:
        return tensor(np.concatenate(arrays)).to(self._device)
