"""Differentiable neighbour aggregation over a graph that is spread across ranks."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.format.transforms import unscaled
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.visibility import Visibility
from graphpipe.reading.world import Holding, World
from graphpipe.training.fetch import content
from graphpipe.training.layerwise.adjacency import Adjacency
from graphpipe.training.layerwise.edges import EdgeList

_REDUCTIONS = ["sum", "mean", "gcn", "max"]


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
        self._holding = holding = Holding(files_of(run), parts, self._world)
        self._types, self._device = holding.types, torch.device(device or self._world.device)
        self._visible = Visibility.of(self._types.edges, held_out)
        self._adjacency = {
            n: Adjacency(holding, n, self._world.together(partial(self._ends, n)), self._device)
            for n in self._types.edges
        }
        self._single: dict[str, EdgeList] = {}
        self._weights: dict[tuple[str, str], torch.Tensor] = {}
        """These two are made when they are first needed."""
        self._world.bytes_sent = 0

    def _ends(self, name: str) -> np.ndarray:
        ends = [
            files.global_ends(name)[:, self._visible.kept(files, name)]
            for files in self._holding.files
        ]
        return np.concatenate([np.zeros((2, 0), np.int64), *ends], axis=1)

    def _edges(self, edge_type: EdgeTypeName) -> EdgeList:
        if (name := self._types.edge(edge_type)) not in self._single:
            self._single[name] = EdgeList(self._adjacency[name], self._ends(name), self._device)
        return self._single[name]

    def __deepcopy__(self, _: object) -> "FullGraph":
        """Nothing in it changes, so the copies of a model share it."""
        return self

    @property
    def bytes_sent(self) -> int:
        """What this rank's aggregations have sent to other ranks, forward and backward."""
        return self._world.bytes_sent

    def aggregate(
        self,
        x: torch.Tensor,
        reduce: str = "sum",
        edge_type: EdgeTypeName = None,
        *,
        weight: str | torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Combine the rows `x` of each target's sources: by `sum`, `mean`, `max` or `gcn`.

        Within a node type, `gcn` adds a self-loop to every vertex and scales an edge by both
        ends' `in_degree ** -0.5`. Between types it adds none, and a source uses its out-degree.

        `weight` multiplies each message. It is an edge feature's name, or a tensor with a number
        for each of `edges()`. With the shape (edges, heads), `x` is (vertices, heads, ...).
        """
        name = self._types.edge(edge_type)
        src, adjacency = self._types.triple(name)[0], self._adjacency[name]
        _check_rows("x", x, adjacency.sources.owned, f"{src} vertices that this rank owns")
        if choose(reduce, _REDUCTIONS, "reduction") != "max" and weight is None:
            result = adjacency.aggregate(x.reshape(len(x), math.prod(x.shape[1:])), reduce)
            return result.reshape(len(result), *x.shape[1:])
        edges = self._edges(name)
        weights = self._weight(weight, name) if isinstance(weight, str) else weight
        if weights is not None:
            _check_rows("weight", weights, edges.count, "edges that this rank holds")
            if weights.shape[1:] not in ((), (1,), x.shape[1:2]):
                raise InputError(
                    f"weight is {tuple(weights.shape)} and x is {tuple(x.shape)}. Give one number "
                    "for each edge, or one for each entry of x's second dimension."
                )
        return edges.aggregate(x, reduce, weights)

    def _weight(self, feature: str, name: str) -> torch.Tensor:
        if (name, feature) not in self._weights:
            form, file = self._types.weight(feature, name), EdgePaths(name).feature(feature)
            values = [
                unscaled(files.array(file)[self._visible.kept(files, name)], form).ravel()
                for files in self._holding.files
            ]
            self._weights[name, feature] = self._joined([np.zeros(0, np.float32), *values])
        return self._weights[name, feature]

    def edges(self, edge_type: EdgeTypeName = None, *, split: str | None = None) -> torch.Tensor:
        """Return the global ids of the sources and of the targets of this rank's edges.

        With a `split`, they are its edges of that, held out or not.
        """
        name = self._types.edge(edge_type)
        ends = self._ends(name) if split is None else self._holding.split_ends(name, split)
        return tensor(ends).to(self._device)

    def edge_features(self, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Return all features of `edges()` side by side, as float32."""
        if not (entry := self._types.edges[name := self._types.edge(edge_type)])["features"]:
            raise InputError(f"The edge type {name} has no features. Name some in its settings.")
        pieces = ((files, self._visible.kept(files, name)) for files in self._holding.files)
        return tensor(content.inputs(EdgePaths(name), entry, pieces)).to(self._device)

    def edge_times(self, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Return the time of each of `edges()`."""
        file, name = self._types.edge_file("time", edge_type), self._types.edge(edge_type)
        times = (f.array(file)[self._visible.kept(f, name)] for f in self._holding.files)
        return self._joined([np.zeros(0, np.int64), *times])

    def at_edges(self, x: torch.Tensor, end: str, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Give each of `edges()` the row of its `src` or its `dst`."""
        edges, is_target = self._edges(edge_type), choose(end, ["src", "dst"], "end") == "dst"
        node_type = self._types.triple(edge_type)[2 * is_target]
        _check_rows("x", x, self._holding.owned(node_type), f"{node_type} vertices of this rank")
        return edges.at_ends(x, is_target)

    def softmax(self, scores: torch.Tensor, edge_type: EdgeTypeName = None) -> torch.Tensor:
        """Normalise the `scores` of `edges()` over each target's in-edges, on all ranks."""
        edges = self._edges(edge_type)
        _check_rows("scores", scores, edges.count, "edges that this rank holds")
        return edges.softmax(scores)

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
        pieces = ((files, slice(None)) for files in self._holding.files)
        return tensor(content.inputs(NodePaths(name), entry, pieces)).to(self._device)

    def labels(self, node_type: str | None = None) -> torch.Tensor:
        file = self._types.label_file(node_type)
        form = self._types.nodes[self._types.node(node_type)]["label"]
        assert form
        nothing = np.zeros((0, *form["shape"]), form["dtype"])
        return self._joined([nothing, *(files.array(file) for files in self._holding.files)])

    def mask(self, split: str, node_type: str | None = None) -> torch.Tensor:
        file, name = self._types.split_file(split, node_type), self._types.node(node_type)
        masks = [np.isin(np.arange(f.owned(name)), f.array(file)) for f in self._holding.files]
        return self._joined([np.zeros(0, bool), *masks])

    def _joined(self, arrays: list[np.ndarray]) -> torch.Tensor:
        return tensor(np.concatenate(arrays)).to(self._device)


def _check_rows(name: str, rows: torch.Tensor, count: int, of: str) -> None:
    if len(rows) != count or not rows.is_floating_point():
        raise InputError(
            f"{name} must be floating-point, with a row for each of the {count:,} {of}. It is "
            f"{rows.dtype} with {len(rows):,}."
        )
