"""Differentiable neighbour aggregation over a graph that is spread across ranks."""

import math
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.run import Run
from graphpipe.reading.types import EdgeTypeName
from graphpipe.training import content
from graphpipe.training.halo import Halo
from graphpipe.training.world import Holding, World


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
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            counts = torch.sparse_coo_tensor(slots, ones, shape, check_invariants=False)
            self._matrices = {
                (transposed, torch.float64): matrix.coalesce().to_sparse_csr().to(device)
                for transposed, matrix in ((False, counts), (True, counts.t()))
            }
        self.degrees = {
            side: self.multiply(torch.ones(halo.owned, 1, dtype=torch.float64, device=device), flip)
            for side, halo, flip in (("in", self.sources, False), ("out", self.targets, True))
        }

    def multiply(self, x: torch.Tensor, transposed: bool) -> torch.Tensor:
        start, end = (self.targets, self.sources) if transposed else (self.sources, self.targets)
        key = transposed, torch.promote_types(x.dtype, torch.float32)
        if key not in self._matrices:
            self._matrices[key] = self._matrices[transposed, torch.float64].to(key[1])
        with torch.autocast(x.device.type, enabled=False):
            return end.send_home((self._matrices[key] @ start.fetch(x).to(key[1])).to(x.dtype))


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, adjacency: _Adjacency, transposed: bool) -> torch.Tensor:
        ctx.adjacency, ctx.transposed = adjacency, transposed
        return adjacency.multiply(x, transposed)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Sum.apply(gradients[0], ctx.adjacency, not ctx.transposed), None, None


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
        src, _, dst = self._types.triple(edge_type)
        adjacency = self._adjacency[self._types.edge(edge_type)]
        if len(x) != adjacency.sources.owned or not x.is_floating_point():
            raise InputError(
                f"x must be floating-point, with a row for each of the {adjacency.sources.owned:,} "
                f"{src} vertices that this rank owns. It is {x.dtype} with {len(x):,}."
            )
        rows, degrees = x.reshape(len(x), math.prod(x.shape[1:])), adjacency.degrees
        if choose(reduce, ["sum", "mean", "gcn"], "reduction") == "sum":
            result = _Sum.apply(rows, adjacency, False)
        elif reduce == "mean":
            result = _Sum.apply(rows, adjacency, False) * (1 / degrees["in"].clamp(min=1)).to(
                x.dtype
            )
        elif src == dst:
            scale = (degrees["in"] + 1).rsqrt().to(x.dtype)
            rows = rows * scale
            result = (_Sum.apply(rows, adjacency, False) + rows) * scale
        else:
            before, after = (degrees[s].clamp(min=1).rsqrt().to(x.dtype) for s in ("out", "in"))
            result = _Sum.apply(rows * before, adjacency, False) * after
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
