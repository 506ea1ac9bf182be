"""Differentiable neighbour aggregation over a graph that is spread across ranks."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.layout import NodePaths
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.held_out import HeldOut
from graphpipe.training.layerwise.adjacency import Adjacency, Aggregation
from graphpipe.training.stores import content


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
        hidden = HeldOut(self._types, held_out)

        def read(name: str) -> np.ndarray:
            ends = [files.global_ends(name)[:, hidden.kept(files, name)] for files in holding.files]
            return np.concatenate([np.zeros((2, 0), np.int64), *ends], axis=1)

        self._adjacency = {
            name: Adjacency(holding, name, self._world.together(partial(read, name)), self._device)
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
        result = Aggregation.apply(rows, adjacency, False, kind)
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
        rows = [content.inputs(f, NodePaths(name), entry, slice(None)) for f in self._holding.files]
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
