"""A run or a part as PyTorch Geometric's own types. Held-out edges are in no `edge_index`."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import torch

from graphpipe.errors import GraphpipeError, InputError, needing
from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.format.attributes import MISSING_CLASS
from graphpipe.format.transforms import unscaled
from graphpipe.reading.arrays import tensor
from graphpipe.reading.files import PartFiles
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.run_files import RunFiles
from graphpipe.reading.visibility import Visibility
from graphpipe.sampling.columns import Column
from graphpipe.sampling.routing import Router
from graphpipe.training.fetch import content
from graphpipe.training.fetch.features import Features

with needing("torch", "graphpipe.training.pyg"):
    from torch_geometric.data import Data, EdgeAttr, EdgeLayout, HeteroData, TensorAttr
    from torch_geometric.data import FeatureStore as BaseFeatureStore
    from torch_geometric.data import GraphStore as BaseGraphStore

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
        self._columns = {name: self._columns_of(name) for name in self._types.nodes}

    def _columns_of(self, node_type: str) -> dict[str, Features | Column]:
        paths, entry = NodePaths(node_type), self._types.nodes[node_type]
        found: dict[str, Features | Column] = {}
        if entry["features"]:
            found["x"] = Features(self._router, paths, entry)
        if entry["label"]:
            found["y"] = Column(self._router, paths.label, entry["label"])
        for name, form in entry["features"].items():
            found.setdefault(name, Column(self._router, paths.feature(name), form))
        return found

    def _names(self, node_type: str) -> list[str]:
        """PyG's typed sampler knows node types by their tensors, so one with none gets `n_id`."""
        names = list(self._columns[node_type])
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
        ids = files_of(self._run).checked_ids(index, node_type)
        if not (columns := self._columns[node_type].get(name)):
            return torch.tensor(ids[0] if isinstance(index, int) else ids)
        if len(ids) >= self._run.num_vertices(node_type):
            columns.check_whole(self._router.parts.values())
        if isinstance(columns, Features):
            rows = columns.of_vertices(node_type, ids)
        else:
            rows = tensor(unscaled(columns.of_vertices(node_type, ids), columns.form))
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
        self._visible = Visibility.of(self._types.edges, held_out)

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
        ends = [files.global_ends(name)[:, self._visible.kept(files, name)] for files in parts]
        sources, targets = np.ascontiguousarray(np.concatenate(ends, axis=1))  # For pyg-lib.
        if edge_attr.is_sorted:
            order = np.argsort(targets, kind="stable")
            sources, targets = sources[order], targets[order]
        return tensor(sources), tensor(targets)


def to_data(
    run: Run, part: int, *, mirror_features: bool = True, held_out: Iterable[str] | None = None
) -> Data | HeteroData:
    """Return a part's vertices with their whole rows: `Data`, or `HeteroData` for a typed graph.

    Vertices have their local ids. After those come any that only the pieces of a split hub name,
    which are read from the parts that store them. Features of other parts' vertices are 0 without
    `mirror_features`. Only owned vertices have labels and are in masks.
    """
    types, files, router = files_of(run).types, files_of(run).part(part), _router(run)
    visible, data = Visibility.of(types.edges, held_out), Data() if types.is_plain else HeteroData()
    row_ranges = {name: _row_ranges(files_of(run), files, name) for name in types.edges}
    ends = {
        name: np.hstack([holder.global_ends(name, at) for holder, at in row_ranges[name]])
        for name in types.edges
    }
    for name, entry in types.nodes.items():
        sides = [
            ends[e][side] for e in ends for side in (0, 1) if types.triple(e)[2 * side] == name
        ]
        ids, owned = _renumber(files, name, sides), files.owned(name)
        store, local = data if types.is_plain else data[name], np.arange(len(ids))
        store.num_nodes, store.n_id, store.owned_mask = len(ids), tensor(ids), tensor(local < owned)
        if entry["features"]:
            features = Features(router, NodePaths(name), entry)
            features.check_whole([files])
            x = features.of_vertices(name, ids if mirror_features else ids[:owned])
            store.x = torch.cat([x, x.new_zeros(len(ids) - len(x), x.shape[1])])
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
        store, pieces = data if types.is_plain else data[types.triple(name)], row_ranges[name]
        kept = np.concatenate([visible.kept(holder, name)[at] for holder, at in pieces])
        store.edge_index = tensor(ends[name][:, kept]).contiguous()
        if edge["features"]:
            store.edge_attr = tensor(content.inputs(EdgePaths(name), edge, pieces)[kept])
        for split in edge["splits"]:
            chosen = [np.isin(at, visible.examples(holder, name, split)) for holder, at in pieces]
            index = ends[name][:, np.concatenate(chosen)]
            store[f"{split}_edge_label_index"] = tensor(index).contiguous()
    return data


def _row_ranges(run: RunFiles, owner: PartFiles, name: str) -> list[tuple[PartFiles, np.ndarray]]:
    """Find the edges in the rows of a part's owned vertices, as positions by part."""
    paths, rows = EdgePaths(name), run.types.rows(name)
    found = [(owner, np.arange(owner.array(paths.indptr)[owner.owned(rows)]))]
    bounds = run.types.offsets(rows)[owner.number : owner.number + 2]
    for files in map(run.part, np.unique(owner.array(paths.hub_pieces)[:, 1]).tolist()):
        if not files.folder.exists():
            raise InputError(
                f"{files.folder} is not here, and has edges of a hub that part {owner.number} "
                "owns. Copy it too, or run the job with --hub-degree off."
            )
        hubs = np.searchsorted(files.to_global(rows, files.array(paths.hub_rows)), bounds)
        found.append((files, np.arange(*files.array(paths.indptr)[files.owned(rows) + hubs])))
    return found


def _renumber(files: PartFiles, node_type: str, sides: list[np.ndarray]) -> np.ndarray:
    """Turn global ids into local ones in place, and return the global id of each local one."""
    ids = files.to_global(node_type, np.arange(files.local_count(node_type)))
    more = np.setdiff1d(np.concatenate([ids[:0], *sides]), ids)
    for side in sides:
        local = files.to_local(node_type, side)
        side[:] = np.where(local < 0, len(ids) + np.searchsorted(more, side), local)
    return np.append(ids, more)
