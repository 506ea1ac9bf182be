"""A sampled subgraph, in the shapes that PyG's layers take."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import choose, tensor
from graphpipe.reading.types import Types
from graphpipe.sampling.sampler import Sample
from graphpipe.training.fetch.features import Features

Triple = tuple[str, str, str]


@dataclass
class Batch:
    """Vertices are numbered within the batch, seeds first. Edges run from source to target.

    On a plain graph, `x`, `n_id`, `edge_index` and so on are the dicts' one entry. It is not
    frozen, since Lightning casts a batch by setting the fields of a copy.
    """

    n_id_dict: dict[str, torch.Tensor]
    """The global id of each vertex."""
    x_dict: dict[str, torch.Tensor]
    """All features side by side, for the node types that have any."""
    edge_index_dict: dict[Triple, torch.Tensor]
    edge_attr_dict: dict[Triple, torch.Tensor]
    batch_size: int
    """The number of seed vertices or seed edges. It can be 0 on a rank that has few."""
    y: torch.Tensor | None = None
    """The labels of the seed vertices or seed edges."""
    edge_label_index: torch.Tensor | None = None
    """The seed edges, then their negatives."""
    edge_label: torch.Tensor | None = None
    """1.0 for a seed edge, 0.0 for a negative."""
    num_sampled_nodes_dict: dict[str, list[int]] = field(default_factory=dict)
    """The seeds, and then those that each hop found, as PyG's `trim_to_layer` takes them."""
    num_sampled_edges_dict: dict[Triple, list[int]] = field(default_factory=dict)
    seed_type: str | Triple | None = None
    """The node or edge type of the seeds."""
    seed_time: torch.Tensor | None = None
    """In a temporal batch: the time of each seed, and so of each subgraph."""
    batch_dict: dict[str, torch.Tensor] = field(default_factory=dict)
    """The subgraph of each vertex."""
    edge_time_dict: dict[Triple, torch.Tensor] = field(default_factory=dict)
    node_time_dict: dict[str, torch.Tensor] = field(default_factory=dict)
    """When each vertex came to be, for the types that say so."""
    input_id: torch.Tensor | None = None
    """Each seed's row in a task or place in a tensor of ids. Otherwise a vertex's global id."""
    category_columns: dict[str, list[int]] = field(default_factory=dict)
    """Those of `x_dict`."""

    def categories(self, node_type: str | None = None) -> torch.Tensor:
        """Return the features that are categories, as int64 codes for an embedding."""
        name = choose(node_type, list(self.x_dict), "node type with features")
        return self.x_dict[name][:, self.category_columns.get(name, [])].long()

    def numbers(self, node_type: str | None = None) -> torch.Tensor:
        """Return the other features."""
        x = self.x_dict[name := choose(node_type, list(self.x_dict), "node type with features")]
        taken = self.category_columns.get(name)
        return x[:, sorted({*range(x.shape[1])} - {*taken})] if taken else x

    @property
    def num_nodes(self) -> int:
        """Of all types."""
        return sum(map(len, self.n_id_dict.values()))

    @property
    def node_time(self) -> Any:
        return self._only(self.node_time_dict)

    @property
    def n_id(self) -> Any:
        return self._only(self.n_id_dict)

    @property
    def x(self) -> Any:
        return self._only(self.x_dict)

    @property
    def edge_index(self) -> Any:
        return self._only(self.edge_index_dict)

    @property
    def edge_attr(self) -> Any:
        return self._only(self.edge_attr_dict)

    @property
    def batch(self) -> Any:
        return self._only(self.batch_dict)

    @property
    def edge_time(self) -> Any:
        return self._only(self.edge_time_dict)

    @property
    def num_sampled_nodes(self) -> Any:
        return self._only(self.num_sampled_nodes_dict)

    @property
    def num_sampled_edges(self) -> Any:
        return self._only(self.num_sampled_edges_dict)

    def to_data(self) -> Any:
        """Return PyG's `Data` on a plain graph, and otherwise `HeteroData`. Nothing is copied."""
        from torch_geometric.data import Data, HeteroData

        is_plain = len(self.n_id_dict) == len(self.edge_index_dict) == 1
        data = Data() if is_plain else HeteroData()
        for name, value in vars(self).items():
            if name.endswith("_dict"):
                for kind, entry in value.items():
                    (data if is_plain else data[kind])[name.removesuffix("_dict")] = entry
            elif value is not None and name not in ("seed_type", "category_columns"):
                (data if is_plain else data[self.seed_type])[name] = value
        for kind, ids in self.n_id_dict.items():
            (data if is_plain else data[kind]).num_nodes = len(ids)
        return data

    def _only(self, by_type: dict[Any, Any]) -> Any:
        if len(self.n_id_dict) > 1 or len(self.edge_index_dict) > 1:
            raise InputError("This graph has several types. Use x_dict, edge_index_dict and so on.")
        return next(iter(by_type.values()), None)

    def to(self, device: torch.device | str) -> Self:
        def moved(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: moved(entry) for key, entry in value.items()}
            return value.to(device) if isinstance(value, torch.Tensor) else value

        return dataclasses.replace(self, **moved(vars(self)))


def fields_of(
    samples: Sequence[Sample], types: Types, edge_features: dict[str, Features]
) -> list[dict[str, Any]]:
    """A collective. Return the fields that a loader's batch and a layer's have alike."""
    attributes = {
        types.triple(name): features.at_each([sample.places[name] for sample in samples])
        for name, features in edge_features.items()
    }
    return [
        {
            "n_id_dict": {name: tensor(ids) for name, ids in sample.nodes.items()},
            "edge_index_dict": {types.triple(n): tensor(ends) for n, ends in sample.edges.items()},
            "edge_attr_dict": {kind: rows[number] for kind, rows in attributes.items()},
            "batch_dict": {name: tensor(subgraph) for name, subgraph in sample.subgraphs.items()},
            "num_sampled_nodes_dict": sample.node_counts,
            "num_sampled_edges_dict": {types.triple(n): c for n, c in sample.edge_counts.items()},
        }
        for number, sample in enumerate(samples)
    ]


def bytes_of(batch: Batch) -> int:
    by_type = [value for value in vars(batch).values() if isinstance(value, dict)]
    return sum(getattr(entry, "nbytes", 0) for entries in by_type for entry in entries.values())
