"""Write inputs and read outputs with none of graphpipe's code."""

import contextlib
import json
import tarfile
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

import graphpipe

PLAIN = "node__to__node"
QUICK_JVM = (
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
"""Tiny jobs never repay the optimising compiler, and spend much of their time loading classes."""


def delta(path, mode="error", **columns):
    write_deltalake(path, pa.table(columns), mode=mode)
    return str(path)


def read_delta(path):
    """`to_pyarrow_dataset` fails on a partitioned table with pyarrow 14."""
    held = DeltaTable(path)
    if not held.metadata().partition_columns:
        return held.to_pyarrow_dataset().to_table()
    files = [str(Path(path, unquote(name))) for name in held.get_add_actions()["path"].to_pylist()]
    by_run = ds.partitioning(pa.schema({"run_id": pa.string()}), flavor="hive")
    return ds.dataset(files, pa.schema(held.schema().to_arrow()), partitioning=by_run).to_table()


def table(output, name, run_id=None):
    rows = read_delta(output / "tables" / name).to_pandas()
    return rows if run_id is None else rows[rows.run_id == run_id]


def partition(spark, output, **settings):
    return graphpipe.partition(spark, output=output, quiet=True, **{"parts": 2} | settings)


@contextlib.contextmanager
def settings(spark, values):
    before = {key: spark.conf.get(key, None) for key in values}
    for key, value in values.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, old in before.items():
            spark.conf.unset(key) if old is None else spark.conf.set(key, old)


def checksums(run):
    return run.manifest["files"]


def stored_edges(output, run_id, edge_type=PLAIN):
    """Return `(src id, dst id, part)` of every stored edge, in the order of the shards."""
    folder = output / "shards" / run_id
    manifest = json.loads((folder / "manifest.json").read_text())
    entry, parts = manifest["edge_types"][edge_type], sorted(folder.glob("part-*"))
    inward = manifest["direction"] == "in"
    row_type, column_type = (entry["dst"], entry["src"])[:: 1 if inward else -1]

    def owned(part, name):
        return pq.ParquetFile(part / "nodes" / name / "ids.parquet").read()["id"].to_pylist()

    everyone = {t: [i for part in parts for i in owned(part, t)] for t in (row_type, column_type)}

    def local(part, name):
        mirrors = np.load(part / "nodes" / name / "mirrors.npy")
        return owned(part, name) + [everyone[name][i] for i in mirrors]

    edges = []
    for number, part in enumerate(parts):
        indptr, indices, hub_rows = (
            np.load(part / "edges" / edge_type / f"{name}.npy")
            for name in ("indptr", "indices", "hub_rows")
        )
        rows, columns = local(part, row_type), local(part, column_type)
        row_ids = [*range(len(owned(part, row_type))), *hub_rows]
        for row, column in zip(np.repeat(row_ids, np.diff(indptr)), indices, strict=True):
            ends = (columns[column], rows[row])
            edges.append((*(ends if inward else ends[::-1]), number))
    return edges


def assert_stores(output, run, src, dst, edge_type=PLAIN):
    stored = Counter(edge[:2] for edge in stored_edges(output, run.run_id, edge_type))
    assert stored == Counter(zip(list(src), list(dst), strict=True))


def assert_whole(output, run):
    from graphpipe.cli import main

    assert main(["verify", str(output), "--run-id", run.run_id]) == 0


def unpack_release(version, folder):
    with tarfile.open(Path(__file__).parent / f"releases/{version}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "output"


def command(capsys, *arguments, status=0):
    """Run a command in this process, and return what it printed."""
    from graphpipe.cli import main

    found = main(list(map(str, arguments)))
    said = "".join(capsys.readouterr())
    assert found == status, said
    return said


def results_in(work):
    """Count the steps' results that have files in a work folder."""
    return len({file.name.partition("-")[0] for file in work.rglob("*.shuffle")})
