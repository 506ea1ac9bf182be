"""A rank's edges of one type, each by itself: weights, maxima and a softmax, with gradients."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import embedding_bag

from graphpipe.arrays.ops import group
from graphpipe.reading.arrays import tensor
from graphpipe.training.layerwise.adjacency import Adjacency
from graphpipe.training.layerwise.halo import raise_to

_NUMBERS = 2**22
"""Of the messages that a maximum holds at once."""


class EdgeList:
    """No aggregation keeps a message for every edge. All is worked out in at least float32."""

    def __init__(self, adjacency: Adjacency, ends: np.ndarray, device: torch.device) -> None:
        self._adjacency, self.count = adjacency, ends.shape[1]
        self.sources, self.targets = adjacency.sources, adjacency.targets
        columns, rows = (
            halo.slots[np.unique(ids, return_inverse=True)[1]]
            for halo, ids in zip((self.sources, self.targets), ends, strict=True)
        )
        order, bounds = group(rows, self.targets.size)
        self.columns, self.rows, self._order, self._bounds = (
            tensor(array).long().to(device) for array in (columns, rows, order, bounds)
        )

    def at_ends(self, x: torch.Tensor, of_targets: bool) -> torch.Tensor:
        halo, slots = (self.targets, self.rows) if of_targets else (self.sources, self.columns)
        return halo.spread(x).index_select(0, slots)

    def _totals(self, values: torch.Tensor, of_targets: bool) -> torch.Tensor:
        halo, slots = (self.targets, self.rows) if of_targets else (self.sources, self.columns)
        sums = values.new_zeros(halo.size, *values.shape[1:]).index_add(0, slots, values)
        return halo.summed(sums)

    def softmax(self, scores: torch.Tensor) -> torch.Tensor:
        wide = scores.to(torch.promote_types(scores.dtype, torch.float32))
        top = wide.new_full((self.targets.size, *wide.shape[1:]), -math.inf)
        top = self.targets.send_home(raise_to(top, self.rows, wide.detach()), highest=True)
        powers = (wide - self.targets.fetch(top)[self.rows]).exp()
        return (powers / self.at_ends(self._totals(powers, True), True)).to(scores.dtype)

    def aggregate(self, x: torch.Tensor, reduce: str, weights: torch.Tensor | None) -> torch.Tensor:
        """Only `max` goes without `weights`. A `mean` divides by the count of the edges."""
        wide = torch.promote_types(x.dtype, torch.float32)
        heads = 1 if weights is None else math.prod(weights.shape[1:])
        rows = x.reshape(len(x), heads, math.prod(x.shape[1:]) // heads).to(wide)
        each = rows.new_ones(1).expand(self.count) if weights is None else weights.to(wide)
        each, counts = each.reshape(self.count, heads), self._adjacency.degrees["in"][:, :, None]
        with torch.autocast(x.device.type, enabled=False):
            if reduce == "max":
                result = _Highest.apply(rows, each, self).masked_fill(counts == 0, 0)
            elif reduce == "gcn":
                result = self._normalised(rows, each, self._adjacency.within_a_type)
            else:
                result = self._sum(rows, each)
                result = result / counts.clamp(min=1).to(wide) if reduce == "mean" else result
        return torch.reshape(result, (len(result), *x.shape[1:])).to(x.dtype)

    def _sum(self, x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        table, columns = self.sources.spread(x), self.columns[self._order]
        options: dict[str, Any] = {"mode": "sum", "include_last_offset": True}
        sums = [
            embedding_bag(
                columns, column.contiguous(), self._bounds, per_sample_weights=w, **options
            )
            for column, w in zip(table.unbind(1), weights[self._order].T.contiguous(), strict=True)
        ]
        return self.targets.summed(torch.stack(sums, 1))

    def _normalised(self, x: torch.Tensor, weights: torch.Tensor, loops: bool) -> torch.Tensor:
        """Degrees are sums of weights, and a self-loop weighs 1."""
        after = _inverse_root(self._totals(weights, True) + int(loops))
        scaled = x * (after if loops else _inverse_root(self._totals(weights, False)))
        sums = self._sum(scaled, weights)
        return after * (sums + scaled if loops else sums)

    def messages(
        self, table: torch.Tensor, weights: torch.Tensor
    ) -> Iterator[tuple[slice, torch.Tensor]]:
        step = _NUMBERS // max(math.prod(table.shape[1:]), 1) + 1
        for start in range(0, self.count, step):
            some = slice(start, start + step)
            yield some, table[self.columns[some]].mul_(weights[some, :, None])


def _inverse_root(degrees: torch.Tensor) -> torch.Tensor:
    return (degrees.masked_fill(degrees == 0, 1).rsqrt() * (degrees != 0))[:, :, None]


class _Highest(torch.autograd.Function):
    """Edges that tie share the gradient evenly, whichever ranks hold them."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weights: torch.Tensor, edges: EdgeList) -> torch.Tensor:
        table = edges.sources.fetch(x)
        top = x.new_full((edges.targets.size, *x.shape[1:]), -math.inf)
        for some, messages in edges.messages(table, weights):
            raise_to(top, edges.rows[some], messages)
        ctx.edges, top = edges, edges.targets.send_home(top, highest=True).clone()
        ctx.save_for_backward(table, weights, top)
        return top

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, Any, None]:
        edges, (table, weights, top) = ctx.edges, ctx.saved_tensors
        ties = torch.zeros_like(top := edges.targets.fetch(top))
        for some, messages in edges.messages(table, weights):
            ties.index_add_(0, edges.rows[some], (messages == top[edges.rows[some]]).to(ties.dtype))
        shares = edges.targets.fetch(gradients[0] / edges.targets.send_home(ties).clamp(min=1))
        of_table = torch.zeros_like(table)
        of_weights = torch.zeros_like(weights) if ctx.needs_input_grad[1] else None
        for some, messages in edges.messages(table, weights):
            rows, columns = edges.rows[some], edges.columns[some]
            won = shares[rows].masked_fill_(messages != top[rows], 0)
            of_table.index_add_(0, columns, won * weights[some, :, None])
            if of_weights is not None:
                of_weights[some] = (won * table[columns]).sum(2)
        return edges.sources.send_home(of_table), of_weights, None
