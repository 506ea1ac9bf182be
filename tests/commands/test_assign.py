"""`graphpipe assign` writes the owners that `partition` gives, and nothing else."""

import json

import numpy as np
import pytest

from tests import graphs
from tests.processes import flags
from tests.runs import command, delta, partition, read_delta


def owners(run, node_type=None):
    everyone = range(run.num_vertices(node_type))
    ids, parts = run.user_ids(everyone, node_type), run.owners(everyone, node_type)
    return dict(zip(ids.to_pylist(), parts.tolist(), strict=True))


@pytest.mark.short
@pytest.mark.ci
def test_the_owners_are_those_of_a_run(spark, tmp_path, capsys):
    (src, dst), ids = graphs.communities(600, 6000, 20), np.arange(610)
    settings = {
        "edges": delta(tmp_path / "edges", src=src, dst=dst),
        "vertices": delta(tmp_path / "vertices", id=ids, features=ids / 2),
        "split": "train=0.2",
        "parts": 4,
        "seed": 3,
        "driver_edges": 2000,
    }
    cut = tmp_path / "cut"
    assert "610 vertices" in command(capsys, "assign", *flags(settings), "--output", cut)
    rows = read_delta(cut)
    assert rows.column_names == ["id", "part"]
    run = partition(spark, tmp_path / "out", no_publish=True, **settings)
    assert run.manifest["metrics"]["passes"] > 0
    assert dict(zip(*rows.to_pydict().values(), strict=True)) == owners(run)
    assert [path.name for path in cut.glob("_*")] == ["_delta_log"]

    said = command(capsys, "assign", *flags(settings), "--output", settings["edges"], status=2)
    assert "replaces only a table of id and part" in said
    said = command(capsys, "assign", *flags(settings), "--output", tmp_path / "out", status=2)
    assert "holds something else" in said


def test_a_typed_graph_goes_to_a_catalog(spark, tmp_path, capsys):
    rates = delta(tmp_path / "rates", src=["a", "b", "c", "c"], dst=[1, 1, 2, 3])
    settings = {"edges": [{"type": ["user", "rates", "movie"], "table": rates}], "parts": 2}
    (tmp_path / "job.yaml").write_text(json.dumps(settings))
    arguments = "assign", "--config", tmp_path / "job.yaml", "--output"
    command(capsys, *arguments, "default.the_cut", "--method", "hash")
    command(capsys, *arguments, "the_cut")
    run = partition(spark, tmp_path / "out", no_publish=True, **settings)
    expected = [(str(i), p, t) for t in run.node_types for i, p in owners(run, t).items()]
    assert sorted(map(tuple, spark.table("the_cut").collect())) == sorted(expected)
    spark.sql("DROP TABLE the_cut")
    assert "write ./no.cut" in command(capsys, *arguments, "no.cut", status=2)
