"""Check a run from its files alone: checksums first, then the format's invariants.

One part is mapped at a time. What spans parts is compared through sums of hashes, so no
array over the whole graph is needed.
"""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphpipe.metrics import imbalance
from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import Types
from graphpipe.shards.layout import SIDES, Manifest, run_folder
from graphpipe.storage import Location

_WINDOW = 4_000_000


class _BrokenError(Exception):
    pass


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _BrokenError(fault)


def find_faults(output: Location, manifest: Manifest) -> list[str]:
    run, types = run_folder(output, manifest["run_id"]), Types(manifest)
    if faults := list(_damaged_files(run, manifest)):
        return faults
    sums: Counter[tuple[str, ...]] = Counter()
    loads = []
    for number, (name, records) in enumerate(manifest["files"].items()):
        try:
            with tempfile.TemporaryDirectory() as cache:
                files = PartFiles(run / name, number, records, types, Location.parse(cache))
                loads.append(_check_part(files, sums))
        except (_BrokenError, KeyError, IndexError, ValueError) as error:
            faults.append(f"{run / name}: {error}")
    return faults or [f"{run}: {fault}" for fault in _check_whole(manifest, sums, np.array(loads))]


def _damaged_files(run: Location, manifest: Manifest) -> Iterator[str]:
    for part, records in manifest["files"].items():
        for name, record in records.items():
            file = run / part / name
            if (size := file.size()) is None:
                yield f"{file}: missing"
            elif size != record["size"]:
                yield f"{file}: {size:,} bytes, not {record['size']:,}"
            elif sha256(file) != record["sha256"]:
                yield f"{file}: wrong checksum"


def sha256(file: Location) -> str:
    digest = hashlib.sha256()
    for data in file.pieces():
        digest.update(data)
    return digest.hexdigest()


def _weighted_hash(ids: np.ndarray, weights: np.ndarray | int = 1) -> int:
    mixed = (ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)
    return int((mixed * np.asarray(weights).astype(np.uint64)).sum())


def _check_ids(files: PartFiles, name: str, start: int, stop: int) -> np.ndarray:
    ids = files.array(name)
    in_range = not len(ids) or (start <= ids[0] and ids[-1] < stop)
    _require(in_range and np.all(np.diff(ids) > 0), f"{name} is out of order or out of range")
    return ids


def _check_attributes(files: PartFiles, folder: str, entry: dict[str, Any], count: int) -> None:
    arrays = {f"features/{name}": feature for name, feature in entry["features"].items()}
    for name, kind in (arrays | {"label": entry.get("label")}).items():
        if kind is not None:
            array = files.array(f"{folder}/{name}.npy")
            fits = array.shape == (count, *kind["shape"]) and array.dtype == kind["dtype"]
            _require(fits, f"{folder}/{name}.npy has the wrong shape or type")
    for name in entry["splits"]:
        _check_ids(files, f"{folder}/splits/{name}.npy", 0, count)


def _check_part(files: PartFiles, sums: Counter[tuple[str, ...]]) -> tuple[int, int]:
    """Return the part's vertices and edges, and add its share to the `sums`."""
    types = files.types
    for name, node in types.nodes.items():
        _require(len(files.ids(name)) == files.owned(name), f"{name} has the wrong number of ids")
        mirrors = _check_ids(files, f"nodes/{name}/mirrors.npy", 0, node["count"])
        _require(np.all(types.owners(name, mirrors) != files.number), f"it owns a {name} mirror")
        sums["hubs",] += len(_check_ids(files, f"nodes/{name}/hubs.npy", 0, files.owned(name)))
        _check_attributes(files, f"nodes/{name}", node, files.owned(name))
    used = {name: np.zeros(len(files.mirrors(name)), bool) for name in types.nodes}
    edges = sum(_check_edges(files, name, used, sums) for name in types.edges)
    _require(all(mask.all() for mask in used.values()), "a mirror touches no edge")
    return sum(map(files.owned, types.nodes)), edges


def _check_edges(
    files: PartFiles, name: str, used: dict[str, np.ndarray], sums: Counter[tuple[str, ...]]
) -> int:
    types, folder = files.types, f"edges/{name}"
    rows, columns = types.rows(name), types.columns(name)
    owned = files.owned(rows)
    hub_rows = _check_ids(files, f"{folder}/hub_rows.npy", owned, files.local_count(rows))
    indptr, indices = files.array(f"{folder}/indptr.npy"), files.array(f"{folder}/indices.npy")
    lengths, row_ids = np.diff(indptr), files.to_global(rows, files.row_ids(name))
    spans = len(lengths) == len(row_ids) and indptr[0] == 0 and indptr[-1] == len(indices)
    _require(spans and np.all(lengths >= 0), f"{folder}/indptr.npy does not fit its rows and edges")

    sources = np.zeros(files.local_count(columns), bool)
    for start in range(0, len(indices), _WINDOW):
        local = indices[start : start + _WINDOW + 1]
        row = np.searchsorted(indptr, start + np.arange(len(local)), side="right") - 1
        ordered = np.all((np.diff(local) >= 0) | (np.diff(row) > 0))
        in_range = local.min() >= 0 and local.max() < len(sources)
        _require(ordered and in_range, f"{folder}/indices.npy is out of order or out of range")
        sources[local] = True
        ends = files.to_global(columns, local[:_WINDOW])
        sums[name, types.column_side] += _weighted_hash(ends)
        cut = types.owners(columns, ends) != types.owners(rows, row_ids[row[:_WINDOW]])
        sums["cut_edges",] += int(cut.sum())
    sums[name, types.row_side] += _weighted_hash(row_ids, lengths)
    for side in SIDES:
        end = types.end(name, side)
        own = files.first(end) + np.arange(files.owned(end))
        sums[name, side] -= _weighted_hash(own, files.array(f"{folder}/{side}_degree.npy"))

    pieces = files.array(f"{folder}/hub_pieces.npy")
    hubs = files.array(f"nodes/{rows}/hubs.npy")
    _require(np.isin(pieces[:, 0], hubs).all(), f"{folder}: the row of a non-hub is split")
    listed = (pieces[:, 0] + files.first(rows)) << 16 | pieces[:, 1]
    sums[name, "pieces"] += _weighted_hash(listed, pieces[:, 2])
    sums[name, "pieces"] -= _weighted_hash(row_ids[owned:] << 16 | files.number, lengths[owned:])

    used[columns] |= sources[files.owned(columns) :]
    used[rows][hub_rows - owned] = True
    sums["messages",] += int(sources[files.owned(columns) :].sum()) + len(hub_rows)
    sums[name, "count"] += len(indices)
    _check_attributes(files, folder, types.edges[name], len(indices))
    return len(indices)


def _check_whole(
    manifest: Manifest, sums: Counter[tuple[str, ...]], loads: np.ndarray
) -> Iterator[str]:
    if len(loads) != manifest["parts"]:
        yield f"the manifest lists the files of {len(loads)} parts, not {manifest['parts']}"
        return
    for name, edge in manifest["edge_types"].items():
        if sums[name, "count"] != edge["count"]:
            yield f"{name} has {sums[name, 'count']:,} edges, not {edge['count']:,}"
        for side in SIDES:
            if sums[name, side] % 2**64:
                yield f"the {side}-degrees of {name} are not those of its edges"
        if sums[name, "pieces"] % 2**64:
            yield f"hub_pieces of {name} does not list the pieces that the parts hold"
    measured = {
        **{key: sums[key,] for key in ("hubs", "cut_edges", "messages")},
        "vertices": loads[:, 0].sum(),
        "edges": loads[:, 1].sum(),
        "vertex_imbalance": imbalance(loads[:, 0]),
        "edge_imbalance": imbalance(loads[:, 1]),
    }
    for key, value in measured.items():
        if abs(manifest["metrics"][key] - value) > 1e-9:
            yield f"metrics.{key} says {manifest['metrics'][key]}, and the shards say {value}"
