"""A run or a part as PyTorch Geometric's own types. Held-out edges are in no `edge_index`."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import torch
from torch_geometric.data import Data, EdgeAttr, EdgeLayout, HeteroData, TensorAttr
from torch_geometric.data import FeatureStore as BaseFeatureStore
from torch_geometric.data import GraphStore as BaseGraphStore

from graphpipe.errors import GraphpipeError
from graphpipe.format.attributes import MISSING_CLASS
from graphpipe.format.layout import EdgePaths, NodePaths
from graphpipe.format.transforms import unscaled
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.sampling.held_out import HeldOut
from graphpipe.sampling.routing import Router
from graphpipe.training.stores import content
from graphpipe.training.stores.features import Features, Values

__all__ = ["FeatureStore", "GraphStore", "to_data"]


def _router(run: Run) -> Router:
    return Router(files_of(run).types, files_of(run).all_parts())


def _read_only(*_: Any) -> NoReturn:
    raise GraphpipeError("A run never changes, so its stores are read-only.")


class FeatureStore(BaseFeatureStore):
    """`x`, `y` and each feature column by its name, indexed by global id.

    The group is the node type, or None on a plain graph. Only the rows asked for are read.
    """

    _put_tensor = _remove_tensor = _read_only

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run, self._types, self._router = run, files_of(run).types, _router(run)
        self._values: dict[tuple[str, str], Values] = {}

    def _names(self, node_type: str) -> list[str]:
        """PyG's typed sampler knows node types by their tensors, so one with none gets `n_id`."""
        entry = self._types.nodes[node_type]
        standard = ["x"] * bool(entry["features"]) + ["y"] * bool(entry["label"])
        names = list(dict.fromkeys([*standard, *entry["features"]]))
        return names if names or self._types.is_plain else ["n_id"]

    def get_all_tensor_attrs(self) -> list[TensorAttr]:
        return [
            TensorAttr(None if self._types.is_plain else node_type, name)
            for node_type in self._types.nodes
            for name in self._names(node_type)
        ]

    def _get_tensor(self, attr: TensorAttr) -> torch.Tensor | None:
        node_type, name, index = self._types.node(attr.group_name), attr.attr_name, attr.index
        if name not in self._names(node_type):
            return None
        if index is None or isinstance(index, slice):
            index = np.arange(*(index or slice(None)).indices(self._run.num_vertices(node_type)))
        ids, entry = files_of(self._run).checked_ids(index, node_type), self._types.nodes[node_type]
        if not (entry["features"] or entry["label"]):
            return torch.tensor(ids[0] if isinstance(index, int) else ids)
        paths, label = NodePaths(node_type), entry["label"] if name == "y" else None
        if (values := self._values.get((node_type, name))) is None:
            if name == "x":
                values = Features(self._router, paths, entry)
            else:
                forms = (
                    {paths.label: label}
                    if label
                    else {paths.feature(name): entry["features"][name]}
                )
                values = Values(self._router, node_type, forms)
            self._values[node_type, name] = values
        if isinstance(values, Features):
            rows = values.decoded(values.of_vertices(ids))
        else:
            rows = tensor(
                unscaled(
                    values.as_stored(values.of_vertices(ids)), label or entry["features"][name]
                )
            )
        return rows[0] if isinstance(index, int) else rows

    def _get_tensor_size(self, attr: TensorAttr) -> tuple[int, ...] | None:
        none = self._get_tensor(TensorAttr(attr.group_name, attr.attr_name, slice(0)))
        if none is None:
            return None
        return self._run.num_vertices(attr.group_name), *none.shape[1:]


class GraphStore(BaseGraphStore):
    """Each edge type in COO layout, over global ids. PyG's interface has it read whole."""

    _put_edge_index = _remove_edge_index = _read_only

    def __init__(self, run: Run, *, held_out: Iterable[str] | None = None) -> None:
        super().__init__()
        self._run, self._types = run, files_of(run).types
        self._hidden = HeldOut(self._types, held_out)

    def get_all_edge_attrs(self) -> list[EdgeAttr]:
        count, plain = self._run.num_vertices, self._types.is_plain
        return [
            EdgeAttr(None if plain else edge, EdgeLayout.COO, size=(count(edge[0]), count(edge[2])))
            for edge in self._run.edge_types
        ]

    def _get_edge_index(self, edge_attr: EdgeAttr) -> tuple[torch.Tensor, torch.Tensor] | None:
        if edge_attr.layout != EdgeLayout.COO:
            return None
        name, parts = self._types.edge(edge_attr.edge_type), files_of(self._run).all_parts()
        ends = [files.global_ends(name)[:, self._hidden.kept(files, name)] for files in parts]
        sources, targets = np.ascontiguousarray(np.concatenate(ends, axis=1))  # For pyg-lib.
        if edge_attr.is_sorted:
            order = np.argsort(targets, kind="stable")
            sources, targets = sources[order], targets[order]
        return tensor(sources), tensor(targets)


def to_data(
    run: Run, part: int, *, mirror_features: bool = True, held_out: Iterable[str] | None = None
) -> Data | HeteroData:
    """Return a part over its local ids: `Data` for a plain graph, otherwise `HeteroData`.

    Mirrors' features come from their owners' files, or are 0 without `mirror_features`.
    Only owned vertices have labels and are in masks. A split hub has only its edges here.
    """
    types, files, router = files_of(run).types, files_of(run).part(part), _router(run)
    hidden, data = HeldOut(types, held_out), Data() if types.is_plain else HeteroData()
    for name, entry in types.nodes.items():
        store, local = data if types.is_plain else data[name], np.arange(files.local_count(name))
        ids, owned = files.to_global(name, local), files.owned(name)
        store.num_nodes, store.n_id, store.owned_mask = len(ids), tensor(ids), tensor(local < owned)
        if entry["features"]:
            x, known = content.no_inputs(entry, len(ids)), slice(None if mirror_features else owned)
            features = Features(router, NodePaths(name), entry)
            x[known] = features.decoded(features.of_vertices(ids[known])).numpy()
            store.x = tensor(x)
        if entry["label"]:
            labels = files.array(types.label_file(name))
            y = np.full((len(ids), *labels.shape[1:]), MISSING_CLASS).astype(labels.dtype)
            y[:owned] = labels
            store.y = tensor(y)
        for split in entry["splits"]:
            store[f"{split}_mask"] = tensor(
                np.isin(local, files.array(types.split_file(split, name)))
            )
    for name, edge in types.edges.items():
        store = data if types.is_plain else data[types.triple(name)]
        ends, kept = files.edge_ends(name), hidden.kept(files, name)
        store.edge_index = tensor(ends[:, kept]).contiguous()
        if edge["features"]:
            store.edge_attr = tensor(content.inputs(files, EdgePaths(name), edge, kept))
        for split in edge["splits"]:
            positions = files.array(types.edge_split_file(split, name))
            store[f"{split}_edge_label_index"] = tensor(ends[:, positions]).contiguous()
    return data
