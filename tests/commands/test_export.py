"""`export --to dgl`, read as DGL documents it, and by DGL itself where that is installed.

For the latter, DGL_TOOLS names the `tools` folder of DGL's repository, at version 2.3 or 2.4,
and DGL_PYTHON a Python that has DGL.
"""

import contextlib
import json
import os
import socket
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from graphpipe.commands import export as dgl
from tests import graphs
from tests.processes import finished, started
from tests.runs import command, delta, partition


def as_documented(folder):
    schema, arrays = json.loads((folder / "chunked/metadata.json").read_text()), {}
    for name, count in zip(schema["node_type"], schema["num_nodes_per_type"], strict=True):
        arrays[f"{name}/id"] = np.arange(count)
        arrays[f"{name}/part"] = np.loadtxt(folder / f"assignment/{name}.txt", int, ndmin=1)
    for name, count in zip(schema["edge_type"], schema["num_edges_per_type"], strict=True):
        tables = [pq.read_table(folder / "chunked" / own) for own in schema["edges"][name]["data"]]
        src, dst = np.hstack([[own.to_numpy() for own in rows.columns] for rows in tables])
        assert len(src) == count
        arrays |= {f"{name}/src": src, f"{name}/dst": dst}
    for name, data in (schema["node_data"] | schema["edge_data"]).items():
        for key, entry in data.items():
            chunks = [np.load(folder / "chunked" / own) for own in entry["data"]]
            arrays[f"{name}/{key}"] = np.concatenate(chunks)
    return arrays


def by_dgl(folder, ranks=2):
    python, parts = os.environ.get("DGL_PYTHON", sys.executable), folder.parent / "parts"
    count = json.loads((folder / "assignment/partition_meta.json").read_text())["num_parts"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    names = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    names |= {"DGLBACKEND": "pytorch", "PYTHONPATH": None}
    pipeline = [
        *(python, Path(os.environ["DGL_TOOLS"], "distpartitioning/data_proc_pipeline.py")),
        *("--world-size", ranks, "--num-parts", count, "--input-dir", folder / "chunked"),
        *("--partitions-dir", folder / "assignment", "--schema", "metadata.json"),
        *("--graph-name", "graph", "--output", parts, "--process-group-timeout", 120),
        *("--save-orig-nids", "--save-orig-eids"),
    ]
    logs = [folder.parent / f"rank-{rank}.log" for rank in range(ranks)]
    with contextlib.ExitStack() as stack:
        running = [started(log, pipeline, RANK=str(n), **names) for n, log in enumerate(logs)]
        for process in list(map(stack.enter_context, running)):
            process.wait(600)  # It can abort as it exits, with its files written.
    assert (parts / "metadata.json").exists(), [log.read_text()[-3000:] for log in logs]
    reader = [
        python,
        Path(__file__).with_name("read_dgl.py"),
        parts / "metadata.json",
        parts / "all.npz",
    ]
    status, log = finished(logs[0], reader, **names)
    assert status == 0, log
    return dict(np.load(parts / "all.npz"))


@pytest.fixture
def real_dgl():
    if "DGL_TOOLS" not in os.environ:
        pytest.skip("DGL_TOOLS does not name DGL's tools folder")
    return by_dgl


def user_ids(folder, name, numbers):
    rows = pq.read_table(folder / f"ids/{name}.parquet")
    assert rows["global_id"].to_pylist() == list(range(len(rows)))
    return rows["id"].take(numbers).to_pylist()


def assert_vertices(run, folder, arrays, name, ids, **columns):
    found = user_ids(folder, name, arrays[f"{name}/id"])
    assert sorted(found) == sorted(ids)
    order = np.argsort(found)[np.argsort(np.argsort(ids))]
    owners = run.owners(run.global_ids(ids, name), name).numpy()
    for key, values in (columns | {"part": owners}).items():
        np.testing.assert_array_equal(arrays[f"{name}/{key}"][order], values, key)


def assert_edges(folder, arrays, name, src, dst, **columns):
    types = name.split(":")[::2]
    ends = [
        user_ids(folder, t, arrays[f"{name}/{e}"])
        for t, e in zip(types, ("src", "dst"), strict=True)
    ]
    values = [arrays[f"{name}/{key}"].tolist() for key in columns]
    expected = [np.asarray(own).tolist() for own in (src, dst, *columns.values())]
    assert Counter(zip(*ends, *values, strict=True)) == Counter(zip(*expected, strict=True))


def test_an_export_equals_the_input(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(dgl, "_CHUNK_BYTES", 9000)
    (src, dst), ids, rows = graphs.communities(200, 1500, 20), np.arange(205), np.arange(1500)
    x, names = np.stack([ids % 128, -(ids % 5)], axis=1) / 4, np.array([f"t{n % 24}" for n in ids])
    users = delta(
        tmp_path / "v", id=ids, x=list(x), label=ids % 3, split=np.where(ids % 2, "train", "val")
    )
    knows = delta(
        tmp_path / "e", src=src, dst=dst, w=rows, fold=np.where(rows % 4, "train", "test")
    )
    tags = delta(tmp_path / "t", src=ids, dst=names)
    run = partition(
        spark,
        tmp_path / "out",
        nodes={"user": {"table": users, "features": "x", "transforms": "x=int8"}},
        edges=[
            {"type": ["user", "knows", "user"], "table": knows, "features": "w", "split": "fold"},
            {"type": ["user", "has", "tag"], "table": tags, "reverse": "of"},
            {"type": ["user", "none", "tag"], "table": tags, "where": "false"},
        ],
        direction="out",
        balance="vertices,edges,tag",
        parts=4,
    )
    arguments = "export", tmp_path / "out", (folder := tmp_path / "dgl"), "--to", "dgl"
    assert "user__none__tag is empty" in command(capsys, *arguments)
    command(capsys, *arguments)
    for arrays in [as_documented(folder), *([by_dgl(folder)] if "DGL_TOOLS" in os.environ else [])]:
        assert_vertices(run, folder, arrays, "user", ids, x=x, label=ids % 3, train_mask=ids % 2)
        assert_vertices(run, folder, arrays, "tag", sorted(set(names.tolist())))
        assert_edges(folder, arrays, "user:knows:user", src, dst, w=rows, test_mask=rows % 4 == 0)
        assert_edges(folder, arrays, "tag:of:user", names, ids)
        assert (arrays["user/x"].dtype, arrays["user/val_mask"].dtype) == (np.float32, np.uint8)
    assert len(list(folder.glob("chunked/edges/user__knows__user-*"))) > 10
    said = command(capsys, "export", tmp_path / "out", users, "--to", "dgl", status=2)
    assert "holds something else" in said


def test_a_released_run_is_exported_unless_it_is_damaged(released, capsys):
    command(capsys, "export", released, "dgl", "--to", "dgl")
    assert as_documented(Path("dgl"))["node/features"].shape == (60, 3)
    file = released / "shards/first/part-00002/nodes/node/features/features.npy"
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    assert str(file) in command(capsys, "export", released, "other", "--to", "dgl", status=1)
    assert not Path("other/chunked/metadata.json").exists()


@pytest.mark.ci
def test_what_dgl_would_fail_on_is_told(spark, tmp_path, capsys):
    edges = [
        {"type": ["user", "has", "tag"], "table": delta(tmp_path / "e", src=[1, 2, 3], dst=[0] * 3)}
    ]
    arguments = "export", tmp_path / "out", tmp_path / "dgl", "--to", "dgl"
    partition(spark, tmp_path / "out", edges=edges)
    assert "fewer --parts" in command(capsys, *arguments, status=2)
    partition(spark, tmp_path / "out", edges=[edges[0] | {"reverse": "of"}])
    assert "--balance vertices,edges,tag" in command(capsys, *arguments)


def imported(datasets, folder, name):
    rows = pq.read_table(datasets / f"{name}.parquet")
    columns = {key: rows[key] for key in rows.column_names}
    return delta(folder / name, **columns), rows.to_pandas()


def test_dgl_loads_cora(real_dgl, spark, datasets, tmp_path, capsys):
    (edges, e), (vertices, v) = (
        imported(datasets, tmp_path, f"cora/{n}") for n in ("edges", "vertices")
    )
    run = partition(spark, tmp_path / "out", edges=edges, vertices=vertices, parts=4)
    command(capsys, "export", tmp_path / "out", (folder := tmp_path / "dgl"), "--to", "dgl")
    arrays, masks = real_dgl(folder), {f"{n}_mask": v.split == n for n in ("train", "val", "test")}
    assert_vertices(
        run,
        folder,
        arrays,
        "node",
        v.id.tolist(),
        features=np.stack(v.features),
        label=v.label,
        **masks,
    )
    assert_edges(folder, arrays, "node:to:node", e.src, e.dst)


def test_dgl_loads_movielens(real_dgl, spark, datasets, tmp_path, capsys):
    features = {
        "user__rates__movie": ["rating", "timestamp"],
        "user__tags__movie": ["timestamp"],
        "movie__has__genre": [],
    }
    tables = {name: imported(datasets, tmp_path, f"movielens-hetero/{name}") for name in features}
    edges = [
        {"type": n.split("__"), "table": tables[n][0], "features": features[n]} for n in features
    ]
    edges[0]["reverse"] = "rated_by"
    run = partition(spark, tmp_path / "out", edges=edges, parts=4)
    command(capsys, "export", tmp_path / "out", (folder := tmp_path / "dgl"), "--to", "dgl")
    arrays, ids = real_dgl(folder), {name: set() for name in run.node_types}
    for name, (_, rows) in tables.items():
        assert_edges(
            folder, arrays, name.replace("__", ":"), rows.src, rows.dst, **rows[features[name]]
        )
        ids[name.split("__")[0]] |= set(rows.src)
        ids[name.split("__")[2]] |= set(rows.dst)
    rates = tables["user__rates__movie"][1]
    assert_edges(folder, arrays, "movie:rated_by:user", rates.dst, rates.src, rating=rates.rating)
    for name, own in ids.items():
        assert_vertices(run, folder, arrays, name, sorted(own))
