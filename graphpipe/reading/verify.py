"""Check a run from its files alone: checksums first, then the format's invariants.

One part is mapped at a time. What spans parts is compared through sums of hashes, so no
array over the whole graph is needed.
"""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphpipe.errors import DamageError
from graphpipe.format.arrays import ARRAYS, SIDES, SUFFIX, EdgePaths, NodePaths
from graphpipe.format.layout import REPORT, manifest_file, run_folder
from graphpipe.format.manifest import Manifest, read_checked
from graphpipe.format.metrics import imbalance
from graphpipe.reading.files import PartFiles, fault_of_file
from graphpipe.reading.types import Types
from graphpipe.storage.location import Location

_WINDOW = 4_000_000


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def find_faults(output: Location, run_id: str) -> tuple[Manifest, list[str]]:
    (manifest, as_written), file = read_checked(output, run_id), manifest_file(output, run_id)
    faults = [] if as_written else [f"{file} has the wrong checksum"]
    try:
        return manifest, faults + _faults_of_files(run_folder(output, run_id), manifest)
    except (LookupError, TypeError, ValueError) as error:
        return manifest, faults or [f"{file} is damaged: {error!r}"]


def _faults_of_files(run: Location, manifest: Manifest) -> list[str]:
    listed = {f"{p}/{n}": r for p, files in manifest["files"].items() for n, r in files.items()}
    listed |= {REPORT: manifest["report"]} if "report" in manifest else {}
    found = ((run / name, fault_of_file(run / name, record)) for name, record in listed.items())
    if faults := [f"{file} {fault}" for file, fault in found if fault]:
        return faults
    sums: Counter[tuple[str, ...]] = Counter()
    loads, types = [], Types(manifest)
    for number, (name, records) in enumerate(manifest["files"].items()):
        try:
            with tempfile.TemporaryDirectory() as cache:
                files = PartFiles(run / name, number, records, types, Location.parse(cache))
                files.summed.update(records)
                loads.append(_check_part(files, sums))
        except DamageError as error:
            faults.append(str(error).rpartition(". Copy")[0] or str(error))
        except (KeyError, IndexError, ValueError) as error:
            faults.append(f"{run / name}: {error}")
    return faults or [f"{run}: {fault}" for fault in _check_whole(manifest, sums, np.array(loads))]


def _weighted_hash(ids: np.ndarray, weights: np.ndarray | int = 1) -> int:
    mixed = (ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)
    return int((mixed * np.asarray(weights).astype(np.uint64)).sum())


def _check_part(files: PartFiles, sums: Counter[tuple[str, ...]]) -> tuple[int, int]:
    """Return the part's vertices and edges, and add its share to the `sums`."""
    types = files.types
    for name in files.records:
        if name.endswith(SUFFIX):
            files.array(name)  # It checks the array's own form.
    for kind, entries in ((NodePaths, types.nodes), (EdgePaths, types.edges)):
        for (name, entry), array in itertools.product(entries.items(), ARRAYS.values()):
            if (path := getattr(kind(name), array.name, "")).endswith(SUFFIX):
                is_due = array.when is None or entry.get(array.when)
                _require(path in files.records or not is_due, f"the manifest lacks {path}")
    for name in types.nodes:
        _require(len(files.ids(name)) == files.owned(name), f"{name} has the wrong number of ids")
        sums["hubs",] += len(files.array(NodePaths(name).hubs))
    used = {name: np.zeros(len(files.mirrors(name)), bool) for name in types.nodes}
    edges = sum(_check_edges(files, name, used, sums) for name in types.edges)
    _require(all(mask.all() for mask in used.values()), "a mirror touches no edge")
    return sum(map(files.owned, types.nodes)), edges


def _check_edges(
    files: PartFiles, name: str, used: dict[str, np.ndarray], sums: Counter[tuple[str, ...]]
) -> int:
    types, paths = files.types, EdgePaths(name)
    rows, columns = types.rows(name), types.columns(name)
    owned = files.owned(rows)
    hub_rows = files.array(paths.hub_rows)
    indptr, indices = files.array(paths.indptr), files.array(paths.indices)
    lengths, row_ids = np.diff(indptr), files.to_global(rows, files.row_ids(name))

    sources = np.zeros(files.local_count(columns), bool)
    for start in range(0, len(indices), _WINDOW):
        local = files.columns(name, slice(start, start + _WINDOW + 1))
        row = np.searchsorted(indptr, start + np.arange(len(local)), side="right") - 1
        ordered = np.all((np.diff(local) >= 0) | (np.diff(row) > 0))
        _require(ordered, f"{paths.indices} is out of order")
        if "time" in types.edges[name]:
            sums[name, "order"] += _check_time_order(files, name, start, row)
        sources[local] = True
        ends = files.to_global(columns, local[:_WINDOW])
        sums[name, types.column_side] += _weighted_hash(ends)
        cut = types.owners(columns, ends) != types.owners(rows, row_ids[row[:_WINDOW]])
        sums["cut_edges",] += int(cut.sum())
    sums[name, types.row_side] += _weighted_hash(row_ids, lengths)
    for side in SIDES:
        end = types.end(name, side)
        owned_ids = files.first(end) + np.arange(files.owned(end))
        sums[name, side] -= _weighted_hash(owned_ids, files.array(paths.degree(side)))

    pieces = files.array(paths.hub_pieces)
    hubs = files.array(NodePaths(rows).hubs)
    _require(
        np.isin(pieces[:, 0], hubs).all(), f"{paths.hub_pieces}: the row of a non-hub is split"
    )
    listed = (pieces[:, 0] + files.first(rows)) << 16 | pieces[:, 1]
    sums[name, "pieces"] += _weighted_hash(listed, pieces[:, 2])
    sums[name, "pieces"] -= _weighted_hash(row_ids[owned:] << 16 | files.number, lengths[owned:])

    used[columns] |= sources[files.owned(columns) :]
    used[rows][hub_rows - owned] = True
    sums["messages",] += int(sources[files.owned(columns) :].sum()) + len(hub_rows)
    sums[name, "count"] += len(indices)
    return len(indices)


def _check_time_order(files: PartFiles, name: str, start: int, rows: np.ndarray) -> int:
    """Take the rows of a window. The results add up to 0 if every position is listed once."""
    paths = EdgePaths(name)
    order, indptr = (
        files.array(paths.time_order)[start : start + len(rows)],
        files.array(paths.indptr),
    )
    fault = f"{paths.time_order} is out of order"
    _require(np.all((indptr[rows] <= order) & (order < indptr[rows + 1])), fault)
    times = files.array(paths.time)[order]
    _require(np.all((times[1:] >= times[:-1]) | (np.diff(rows) > 0)), fault)
    listed = order[:_WINDOW]
    return _weighted_hash(listed) - _weighted_hash(start + np.arange(len(listed)))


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
        if sums[name, "order"] % 2**64:
            yield f"time_order of {name} does not list every edge once"
        if sums[name, "pieces"] % 2**64:
            yield f"hub_pieces of {name} does not list the pieces that the parts hold"
    measured = {
        **{key: sums[key,] for key in ("hubs", "cut_edges", "messages")},
        "vertices": loads[:, 0].sum(),
        "edges": loads[:, 1].sum(),
        "vertex_imbalance": imbalance(loads[:, 0]),
        "edge_imbalance": imbalance(loads[:, 1]),
    }
    said: Mapping[str, Any] = manifest["metrics"]
    for key, value in measured.items():
        if abs(said[key] - value) > 1e-9:
            yield f"metrics.{key} says {said[key]}, and the shards say {value}"
