"""What each of a part's arrays must be like, before anything is looked up through it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphpipe.format.arrays import EdgePaths, NodePaths, PartFile

if TYPE_CHECKING:
    from graphpipe.reading.files import PartFiles

_UNORDERED = "is out of order or out of range"


def in_range(values: np.ndarray, start: int, stop: int) -> bool:
    return not len(values) or bool(start <= values.min() and values.max() < stop)


def fault_of(part: PartFiles, name: str, array: np.ndarray) -> str | None:
    """The values of `indices` are left for whoever reads them to check."""
    (paths, declared, member), types = PartFile.of(name), part.types
    if declared is None:  # A later release wrote it.
        return None
    owner, of_nodes = paths.name, isinstance(paths, NodePaths)
    count = part.owned if of_nodes else part.edge_count
    dtypes, shape = list[object](declared.dtypes), [*array.shape[:1], *declared.width]
    if not dtypes:
        entry = types.nodes[owner] if of_nodes else types.edges[owner]
        form = entry["features"][member] if member else entry.get("label")
        assert form
        dtypes, shape = [form["dtype"]], shape + form["shape"]
    if side := declared.length:
        shape[:1] = [count(owner) if side == "type" else part.owned(types.end(owner, side))]
    if not array.ndim or [*array.shape] != shape or array.dtype not in dtypes:
        return "has the wrong shape or type"
    if declared.name in ("splits", "hubs"):
        return _ascending(array, 0, count(owner))
    if declared.name == "mirrors":
        owned = np.searchsorted(array, part.first(owner) + np.array([0, part.owned(owner)]))
        fault = _ascending(array, 0, types.nodes[owner]["count"])
        return fault or ("lists a vertex that the part owns" if owned[0] != owned[1] else None)
    is_of_rows = declared.name in ("hub_rows", "hub_pieces", "indptr")
    return _of_rows(part, owner, declared.name, array) if is_of_rows else None


def _ascending(ids: np.ndarray, start: int, stop: int) -> str | None:
    ends = ids[[0, -1]] if len(ids) else ids
    return None if in_range(ends, start, stop) and np.all(ids[1:] > ids[:-1]) else _UNORDERED


def _of_rows(part: PartFiles, edge_type: str, kind: str, array: np.ndarray) -> str | None:
    rows, paths = part.types.rows(edge_type), EdgePaths(edge_type)
    owned = part.owned(rows)
    if kind == "hub_rows":
        return _ascending(array, owned, part.local_count(rows))
    if kind == "hub_pieces":
        hubs, parts, edges = array.T
        fits = in_range(hubs, 0, owned) and in_range(parts, 0, part.types.parts)
        return None if fits and np.all(hubs[1:] >= hubs[:-1]) and np.all(edges > 0) else _UNORDERED
    count = owned + len(part.array(paths.hub_rows))
    spans = len(array) == count + 1 and array[0] == 0 and np.all(array[1:] >= array[:-1])
    ends = spans and array[-1] == part.edge_count(edge_type)
    return None if ends else "does not fit its rows and edges"
