"""What each of a part's arrays must be like, before anything is looked up through it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphpipe.format.layout import SIDES, EdgePaths, NodePaths, PartFile, TypePaths, index_dtype

if TYPE_CHECKING:
    from graphpipe.reading.files import PartFiles

_UNORDERED = "is out of order or out of range"
_MISSHAPEN = "has the wrong shape or type"


def in_range(values: np.ndarray, start: int, stop: int) -> bool:
    return not len(values) or bool(start <= values.min() and values.max() < stop)


def fault_of(files: PartFiles, name: str, array: np.ndarray) -> str | None:
    """The values of `indices` are left for whoever reads them to check."""
    (paths, kind, member), types = PartFile.of(name), files.types
    owner, of_nodes = paths.name, isinstance(paths, NodePaths)
    if kind == "indices":
        return None if array.ndim == 1 and array.dtype in (np.int32, np.int64) else _MISSHAPEN
    if kind in ("time", "time_order"):
        dtype = np.int64 if kind == "time" else index_dtype(len(array))
        return (
            None if array.shape == (_rows(files, paths),) and array.dtype == dtype else _MISSHAPEN
        )
    if kind in ("features", "label"):
        entry = types.nodes[owner] if of_nodes else types.edges[owner]
        form = entry["features"][member] if member else entry.get("label")
        assert form
        shape = _rows(files, paths), *form["shape"]
        return None if array.shape == shape and array.dtype == form["dtype"] else _MISSHAPEN
    if array.dtype != np.int64 or array.shape[1:] != ((3,) if kind == "hub_pieces" else ()):
        return _MISSHAPEN
    if kind in ("splits", "hubs"):
        return _ascending(array, 0, _rows(files, paths))
    if kind == "mirrors":
        owned = np.searchsorted(array, files.first(owner) + np.array([0, files.owned(owner)]))
        fault = _ascending(array, 0, types.nodes[owner]["count"])
        return fault or ("lists a vertex that the part owns" if owned[0] != owned[1] else None)
    for side in SIDES:
        if name == EdgePaths(owner).degree(side):
            return None if len(array) == files.owned(types.end(owner, side)) else _MISSHAPEN
    return _of_rows(files, owner, kind, array)


def _rows(files: PartFiles, paths: TypePaths) -> int:
    if isinstance(paths, EdgePaths):
        return files.edge_count(paths.name)
    return files.owned(paths.name)


def _ascending(ids: np.ndarray, start: int, stop: int) -> str | None:
    ends = ids[[0, -1]] if len(ids) else ids
    return None if in_range(ends, start, stop) and np.all(ids[1:] > ids[:-1]) else _UNORDERED


def _of_rows(files: PartFiles, edge_type: str, kind: str, array: np.ndarray) -> str | None:
    rows, paths = files.types.rows(edge_type), EdgePaths(edge_type)
    owned = files.owned(rows)
    if kind == "hub_rows":
        return _ascending(array, owned, files.local_count(rows))
    if kind == "hub_pieces":
        hubs, parts, edges = array.T
        fits = in_range(hubs, 0, owned) and in_range(parts, 0, files.types.parts)
        return None if fits and np.all(hubs[1:] >= hubs[:-1]) and np.all(edges > 0) else _UNORDERED
    count = owned + len(files.array(paths.hub_rows))
    spans = len(array) == count + 1 and array[0] == 0 and np.all(array[1:] >= array[:-1])
    ends = spans and array[-1] == files.edge_count(edge_type)
    return None if ends else "does not fit its rows and edges"
