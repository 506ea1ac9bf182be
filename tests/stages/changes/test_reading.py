"""What a night reads, and when it reads everything."""

import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import graphpipe
from graphpipe import InputError
from graphpipe.pipeline import stages
from tests import graphs
from tests.runs import assert_stores, checksums, command, delta, partition, read_delta, table

SRC, DST = graphs.communities(300, 2000)
DAY = np.arange(len(SRC)) // 100


@pytest.fixture
def edges(tmp_path):
    rows = pa.table({"src": SRC, "dst": DST, "day": DAY})
    write_deltalake(tmp_path / "edges", rows, partition_by=["day"])
    return tmp_path / "edges"


def night(spark, edges, **settings):
    return partition(spark, edges.parent / "out", edges=edges, previous="latest", **settings)


@pytest.mark.short
def test_a_window_that_slides_reads_no_file_within_it(spark, tmp_path):
    edges, start = tmp_path / "edges", datetime.now(UTC) - timedelta(days=20)
    times = [
        None if n == 5 else start + timedelta(days=int(day), hours=12) for n, day in enumerate(DAY)
    ]
    for day in range(19):
        delta(
            edges, "append", src=SRC[day == DAY], dst=DST[day == DAY], time=times[100 * day :][:100]
        )
    night(spark, edges, where=f"time BETWEEN '{start:%F %T}Z' AND now() - INTERVAL 2 days")
    for file in DeltaTable(edges).file_uris():
        if min(pq.read_table(file)["time"].drop_null().to_pylist()) in times[300:1500]:
            Path(file).write_text("Reading this would fail.")
    delta(edges, "append", src=SRC[-100:], dst=DST[-100:], time=times[-100:])
    run = night(spark, edges, where="time > now() - INTERVAL 19 days OR time IS NULL")
    kept = (DAY > 0) | (np.arange(len(DAY)) == 5)
    assert run.manifest["read_everything"] is None
    assert run.manifest["metrics"]["rows_read"] == 300
    was = (DAY < 18) & (np.arange(len(DAY)) != 5)
    old, new = (Counter(zip(SRC[rows], DST[rows], strict=True)) for rows in (was, kept))
    assert run.manifest["change"] == {"added": (new - old).total(), "removed": (old - new).total()}
    assert_stores(tmp_path / "out", run, SRC[kept], DST[kept])


def test_stats_reads_the_change_for_a_job_that_resumes(spark, edges, tmp_path, capsys, monkeypatch):
    output = tmp_path / "out"
    night(spark, edges, run_id="a")
    DeltaTable(edges).delete("day = 3 AND src % 2 = 0")
    delta(edges, "append", src=[1000], dst=[1], day=[20])
    rows = rows_of(edges)
    expected = night(spark, edges, run_id="whole", no_publish=True)
    for day in range(4, 20):
        shutil.rmtree(edges / f"day={day}")
    options = ["--edges", edges, "--output", output, "--previous=latest", "--run-id=b"]
    assert "reading the change since the run a" in command(capsys, "stats", *options)
    assert table(output, "degrees/node", "b").in_degree.sum() == len(rows)

    shutil.rmtree(edges)
    for step in ("encode", "find_owners", "write_shards"):
        with monkeypatch.context() as patch:
            patch.setattr(stages, step, lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                night(spark, edges, run_id="b")
    said = command(capsys, "partition", *options, "--parts=2")
    assert f"1 edges came, and {len(SRC) + 1 - len(rows)} went" in said
    command(capsys, "prune", output, "--keep=1")
    run = graphpipe.open(output, verify=True)
    assert checksums(run) == checksums(expected)
    assert_stores(output, run, rows["src"].to_pylist(), rows["dst"].to_pylist())


def rows_of(edges):
    return read_delta(edges).select(["src", "dst"])


@pytest.mark.ci
def test_everything_is_read_where_the_change_is_unknown_or_large(spark, edges, tmp_path):
    def says(words, **settings):
        run, rows = night(spark, edges, **settings), rows_of(edges)
        assert words in run.manifest["read_everything"]
        assert run.manifest["metrics"]["rows_read"] >= len(rows)
        assert_stores(tmp_path / "out", run, rows["src"].to_pylist(), rows["dst"].to_pylist())
        return run

    assert night(spark, edges, where="day < 8").manifest["read_everything"] is None
    says("over half as many")
    DeltaTable(edges).delete("day = 3 AND src % 2 = 0")
    DeltaTable(edges).vacuum(0, dry_run=False, enforce_retention_duration=False)
    run = says("VACUUM")
    file = next((tmp_path / "out/shards" / run.run_id).rglob("indices.npy"))
    file.write_bytes(file.read_bytes()[:-4] + b"\0\0\0\1")
    delta(edges, "append", src=[1], dst=[2], day=[0])
    says("indices.npy has the wrong checksum")
    delta(edges, "append", src=[None, 5], dst=[2, 5], day=[21, 21])
    with pytest.raises(InputError, match=r"^\S+edges has 1 edges with a null end"):
        night(spark, edges)
    DeltaTable(edges).delete("day = 21")
    says("other settings", direction="out")
    DeltaTable(edges).update({"dst": "dst + 1"})
    says("over half of the edges' files", direction="out")
    says("may keep other rows", direction="out", where="rand() < 2")
    rows = rows_of(edges)
    shutil.rmtree(edges)
    write_deltalake(edges, rows)
    says("may keep other rows", direction="out")
    shutil.rmtree(edges)
    write_deltalake(edges, rows)
    says("another table", direction="out")


@pytest.mark.ci
def test_a_pair_that_recurs_with_other_values_is_refused_as_ever(spark, tmp_path):
    edges, pairs = tmp_path / "edges", np.arange(500)
    settings = {"undirected": True, "edge_features": "w"}
    delta(edges, src=pairs, dst=pairs + 1, w=np.c_[pairs, pairs].tolist())
    night(spark, edges, **settings)
    delta(edges, "append", src=[4], dst=[3], w=[[3, 3]])
    run = night(spark, edges, **settings)
    assert run.manifest["change"] == {"added": 0, "removed": 0}
    assert run.manifest["edge_types"]["node__to__node"]["most_repeats"] == 2
    same = night(spark, edges, run_id="again", **settings)
    assert same.manifest["metrics"]["rows_read"] == 0
    assert same.manifest["edge_types"] == run.manifest["edge_types"]
    delta(edges, "append", src=[8], dst=[7], w=[[0, 0]])
    with pytest.raises(InputError, match=r"1 pairs in .* recur with other features"):
        night(spark, edges, **settings)
