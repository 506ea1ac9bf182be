"""A run as a chunked graph and an assignment, which DGL's distributed pipeline takes.

DGL's ids are our global ids. It takes rows by their order across the files, and checks little.
"""

import contextlib
import functools
import shlex
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphpipe.errors import InputError
from graphpipe.format import layout
from graphpipe.format.arrays import EdgePaths, NodePaths, TypePaths
from graphpipe.format.manifest import TypeEntry
from graphpipe.format.metrics import imbalance
from graphpipe.format.transforms import unscaled
from graphpipe.reading.files import PartFiles
from graphpipe.reading.run_files import RunFiles
from graphpipe.storage.location import Location

CHUNKED, ASSIGNMENT, IDS, SCHEMA = "chunked", "assignment", "ids", "metadata.json"
_MARK = "graphpipe.json"
_CHUNK_BYTES = 2**26
_EDGE_BYTES = 64
"""What working out an edge's two ends takes."""
_LINES = 2**20

Read = Callable[[PartFiles, int, int], np.ndarray]
"""Returns a part's rows from a start up to a stop."""


def export_dgl(output: Location, run_id: str | None, folder: Location) -> str:
    """Return what to tell the user. `metadata.json` is written last."""
    run = RunFiles(output, run_id, Location.parse(tempfile.gettempdir()))
    nodes = {name: entry for name, entry in run.types.nodes.items() if entry["count"]}
    edges = {name: entry for name, entry in run.types.edges.items() if entry["count"]}
    readers = {name: _readers(NodePaths(name), entry) for name, entry in nodes.items()}
    readers |= {name: _readers(EdgePaths(name), entry) for name, entry in edges.items()}
    notes = _notes(run, [*run.types.nodes.keys() - nodes, *run.types.edges.keys() - edges])
    _claim(folder, run)

    names = {name: ":".join(run.types.triple(name)) for name in edges}
    schema: dict[str, Any] = {
        "graph_name": "graph",
        "node_type": list(nodes),
        "num_nodes_per_type": [entry["count"] for entry in nodes.values()],
        "edge_type": list(names.values()),
        "num_edges_per_type": [entry["count"] for entry in edges.values()],
        "edges": {},
        "node_data": {},
        "edge_data": {},
    }
    for name, node in nodes.items():
        data = _write_type(run, folder / CHUNKED, NodePaths(name), node, readers[name])
        schema["node_data"] |= {name: data} if data else {}
        _write_owners(folder / ASSIGNMENT / f"{name}.txt", np.diff(node["offsets"]))
        _write_ids(run, folder / IDS / f"{name}.parquet", name)
    for name, edge in edges.items():
        ends = {"": functools.partial(_ends, name)}
        data = _write_type(run, folder / CHUNKED, EdgePaths(name), edge, ends | readers[name])
        schema["edges"][names[name]] = data.pop("")
        schema["edge_data"] |= {names[name]: data} if data else {}
    meta = {"version": "1.0.0", "num_parts": run.types.parts, "algo_name": "metis"}
    (folder / ASSIGNMENT / "partition_meta.json").write_json(meta)  # It takes no name of ours.
    (folder / CHUNKED / SCHEMA).write_json(schema)
    flags = ["--in-dir", str(folder / CHUNKED), "--partitions-dir", str(folder / ASSIGNMENT)]
    how = f"Give tools/dispatch_data.py of DGL 2.3 or later: {shlex.join(flags)}"
    return "\n".join([*notes, f"Run {run.manifest['run_id']} is in {folder}.", how])


def _claim(folder: Location, run: RunFiles) -> None:
    """Only the same export may be repeated in a folder that holds something."""
    output, mark = run.output, {key: run.manifest.get(key) for key in ("run_id", "fingerprint")}
    if any(f"{folder}/".startswith(f"{output / name}/") for name in (layout.SHARDS, layout.TABLES)):
        raise InputError(f"{folder} is among the files of {output}. Choose another folder.")
    held = None
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        held = (folder / _MARK).read_json()
    if held != mark and (folder.names() or folder.size() is not None):
        raise InputError(f"{folder} holds something else. Choose a new or empty folder.")
    (folder / _MARK).write_json(mark)


def _notes(run: RunFiles, empty: list[str]) -> list[str]:
    """DGL stores an edge with the owner of its target, and fails on a part that has none."""
    degrees = [EdgePaths(name).degree("in") for name in run.types.edges]
    parts = run.parts_in_turn()
    loads = np.array([sum(int(part.array(name).sum()) for name in degrees) for part in parts])
    if not loads.all():
        raise InputError(
            f"No edge points into part {loads.argmin()}, and DGL fails on an empty part. "
            "Partition with fewer --parts."
        )
    notes = [f"The type {name} is empty, so it is left out." for name in sorted(empty)]
    sparse = [
        n
        for n, entry in run.types.nodes.items()
        if entry["count"] and not np.diff(entry["offsets"]).all()
    ]
    if sparse:
        notes.append(
            f"Some parts own no {sparse[0]} vertex, and the tools of DGL 2.4 and before fail on "
            f"that. Partition with --balance vertices,edges,{','.join(sparse)}, or fewer --parts."
        )
    if imbalance(loads) > run.manifest["metrics"]["edge_imbalance"] + 0.01:
        notes.append(
            f"DGL keeps all of a vertex's in-edges together, so its fullest part will have "
            f"{imbalance(loads):.2f} times the mean of edges. For a cut that suits it, partition "
            "with --hub-degree off and --direction in."
        )
    return notes


def _readers(paths: TypePaths, entry: Any) -> dict[str, Read]:
    def values(file: str, form: Any) -> Read:
        return lambda files, start, stop: unscaled(files.array(file)[start:stop], form)

    found = [(name, values(paths.feature(name), form)) for name, form in entry["features"].items()]
    if entry.get("label"):
        found.append(("label", values(paths.label, entry["label"])))
    if "time" in entry:
        found.append(("time", values(paths.time, {})))
    found += [(f"{n}_mask", functools.partial(_mask, paths.split(n))) for n in entry["splits"]]
    if twice := [name for name, count in Counter(n.lower() for n, _ in found).items() if count > 1]:
        raise InputError(
            f"{paths.name} has a feature {twice[0]}, which in DGL names its label, time or a "
            "split. Rename that column."
        )
    return dict(found)


def _mask(file: str, files: PartFiles, start: int, stop: int) -> np.ndarray:
    members, mask = files.array(file), np.zeros(stop - start, np.uint8)
    mask[members[slice(*np.searchsorted(members, [start, stop]))] - start] = 1
    return mask


def _ends(name: str, files: PartFiles, start: int, stop: int) -> np.ndarray:
    return files.global_ends(name, np.arange(start, stop)).T


def _chunks(
    run: RunFiles, paths: TypePaths, entry: TypeEntry, readers: dict[str, Read]
) -> Iterator[dict[str, np.ndarray]]:
    """Make at least a chunk for each part, since each of DGL's ranks needs some rows."""
    forms: list[Any] = [*entry["features"].values(), entry.get("label")]
    width = _EDGE_BYTES + sum(8 * int(np.prod(form["shape"])) for form in forms if form)
    total = entry["count"]
    chunks = min(total, max(run.types.parts, -(-total * width // _CHUNK_BYTES)))
    waiting: list[dict[str, np.ndarray]] = []
    done, number = 0, 1
    for files in run.parts_in_turn():
        is_node, start = isinstance(paths, NodePaths), 0
        rows = (
            files.owned(paths.name) if is_node else len(files.array(EdgePaths(paths.name).indices))
        )
        while start < rows:
            stop = min(rows, start + number * total // chunks - done)
            waiting.append({name: read(files, start, stop) for name, read in readers.items()})
            done, start = done + stop - start, stop
            if done == number * total // chunks:
                yield {
                    name: np.concatenate([pending[name] for pending in waiting]) for name in readers
                }
                waiting, number = [], number + 1


def _write_type(
    run: RunFiles, folder: Location, paths: TypePaths, entry: TypeEntry, readers: dict[str, Read]
) -> dict[str, Any]:
    """Return each array's entry in the schema. That with no name holds the edges."""
    listed = {n: {"format": {"name": "numpy" if n else "parquet"}, "data": []} for n in readers}
    data = "node_data" if isinstance(paths, NodePaths) else "edge_data"
    for number, chunk in enumerate(_chunks(run, paths, entry, readers) if readers else ()):
        for name, rows in chunk.items():
            file = f"{data}/{paths.name}/{name}-{number}.npy"
            file = file if name else f"edges/{paths.name}-{number}.parquet"
            with (folder / file).create() as stream:
                if name:
                    np.lib.format.write_array(stream, rows, allow_pickle=False)
                else:
                    pq.write_table(pa.table({"src": rows[:, 0], "dst": rows[:, 1]}), stream)
            listed[name]["data"].append(file)  # type: ignore[attr-defined]
    return listed


def _write_owners(file: Location, owned: np.ndarray) -> None:
    with file.create() as stream:
        for part, count in enumerate(owned.tolist()):
            for start in range(0, count, _LINES):
                stream.write(b"%d\n" % part * min(_LINES, count - start))


def _write_ids(run: RunFiles, file: Location, name: str) -> None:
    schema = pa.schema({"id": run.types.nodes[name]["id_type"], "global_id": pa.int64()})
    done = 0
    with file.create() as stream, pq.ParquetWriter(stream, schema) as writer:
        for files in run.parts_in_turn():
            with pq.ParquetFile(files.path(NodePaths(name).ids)) as held:
                for batch in held.iter_batches(_LINES):
                    numbers = np.arange(done, done := done + len(batch))
                    writer.write_table(pa.table([batch["id"], numbers], schema=schema))
