"""`graphpipe refresh`: the same cut and edges, with today's features, labels and splits."""

import json
import os
import shutil

import chispa
import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable

import graphpipe
from graphpipe.format.attributes import ArrayColumn, Attributes
from graphpipe.format.transforms import Transform
from graphpipe.pipeline import refreshing
from graphpipe.stages.refresh.renewing import screened
from graphpipe.storage.location import Location
from graphpipe.training import FullGraph
from tests import graphs
from tests.runs import PLAIN, assert_stores, assert_whole, command, delta, partition, table

IDS = np.arange(300)
SRC, DST = graphs.communities(300, 2500, 20)


def vertices(day, ids=IDS):
    return {
        "id": ids,
        "features": list(np.stack([ids + 0.5, 0.0 * ids + day], axis=1)),
        "age": ids * day,
        "label": np.array(["dog", "owl", "cat"])[ids % (1 + min(day, 2))],
        "split": np.where(ids % (1 + day), "test" if day == 1 else "val", "train"),
    }


def held(run, ids=IDS):
    """Return what a trainer sees of these vertices, in the form of `vertices`."""
    graph, order, entry = FullGraph(run), run.global_ids(ids), run.manifest["node_types"]["node"]
    x, names = graph.features()[order].numpy(), np.array(entry["label"]["classes"])
    fit = entry["features"]["age"]["transform"]
    masks = [graph.mask(name)[order].numpy() for name in entry["splits"]]
    return {
        "id": ids,
        "features": x[:, :2],
        "age": np.rint(x[:, 2] * fit["std"][0] + fit["mean"][0]),
        "label": names[graph.labels()[order]],
        "split": np.select(masks, entry["splits"], ""),
    }


def of_the_cut(run):
    renewed = ("nodes/node/features", "nodes/node/label", "nodes/node/splits")
    files = run.manifest["files"].items()
    return {
        (p, n): own for p, names in files for n, own in names.items() if not n.startswith(renewed)
    }


@pytest.fixture(scope="module")
def made(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("refresh")
    settings = {"features": "features,age", "transforms": "age=standardize", "edge_features": "w"}
    settings |= {"parts": 3, "block_edges": 200, "edge_table": True, "run_id": "first"}
    edges = delta(folder / "edges", src=SRC, dst=DST, w=SRC / 2)
    partition(
        spark, folder / "out", edges=edges, vertices=delta(folder / "v", **vertices(1)), **settings
    )
    return folder / "out"


@pytest.fixture
def output(made, tmp_path):
    return shutil.copytree(made, tmp_path / "out")


@pytest.mark.short
@pytest.mark.usefixtures("on_executors")
def test_a_refresh_keeps_the_cut_and_outlives_its_start(
    spark, output, tmp_path, capsys, monkeypatch
):
    first, today = graphpipe.open(output), vertices(2, np.random.default_rng(0).permutation(305))
    today["label"][today["id"] == 304] = "ant"
    arguments = "refresh", output, "--from", "latest", "--vertices", delta(tmp_path / "v", **today)
    said = command(capsys, *arguments)
    assert "Left out 5 rows" in said
    run = graphpipe.open(output)
    assert of_the_cut(run) == of_the_cut(first)
    np.testing.assert_equal(held(run), {k: np.array(v) for k, v in vertices(2).items()})
    old, new = (own.manifest["node_types"]["node"] for own in (first, run))
    assert (new["label"]["classes"], new["features"]) == (["dog", "owl", "cat"], old["features"])
    assert run.manifest["format_version"] == 1
    indices = f"part-00000/edges/{PLAIN}/indices.npy"
    assert os.path.samefile(*(output / "shards" / own.run_id / indices for own in (first, run)))
    for name in ("vertices/node", "skew", "degree_histogram", f"edges/{PLAIN}"):
        before, after = (
            table(output, name, own.run_id).drop(columns="run_id") for own in (first, run)
        )
        assert sorted(map(str, before.values.tolist())) == sorted(map(str, after.values.tolist()))
    parts = table(output, "parts", run.run_id).sort_values("part")
    assert parts.train.tolist() == [len(run.part(n).split("train")) for n in range(3)]

    del first
    assert command(capsys, "prune", output, "--keep", 1) == "Removed first.\n"
    assert_whole(output, run)
    assert_stores(output, run, SRC, DST)
    assert "nothing was recomputed" in command(capsys, *arguments[:4])


@pytest.mark.parametrize("ratios", [[], ["--split", "train=0.5,val=0.2"]])
def test_rows_of_the_old_form_need_no_checks_and_give_the_same_run(
    spark, output, tmp_path, capsys, monkeypatch, ratios
):
    today = vertices(1, np.arange(303)) | {"age": np.arange(303) + 7}
    today["features"][-3:] = [None, [np.nan], [None, 1.0]]  # These vertices are not the run's.
    arguments = (
        "refresh",
        output,
        "--from",
        "first",
        "--vertices",
        delta(tmp_path / "v", **today),
        *ratios,
    )
    with monkeypatch.context() as patch:
        patch.setattr(refreshing, "checked_attributes", lambda *_: 1 / 0)
        with monkeypatch.context() as crash:
            crash.setattr(refreshing, "carry_files", lambda *_: [][0])
            with pytest.raises(IndexError):
                command(capsys, *arguments, "--run-id", "quick")
        assert "match: kept from earlier work" in command(capsys, *arguments, "--run-id", "quick")
    monkeypatch.setattr(refreshing, "expected_attributes", lambda *_: None)
    monkeypatch.setattr("graphpipe.lifecycle.direct.takes", lambda *_: False)
    command(capsys, *arguments, "--run-id", "checked")
    quick, checked = (graphpipe.open(output, name) for name in ("quick", "checked"))
    for key in ("files", "node_types", "metrics", "refreshed", "warnings"):
        assert quick.manifest[key] == checked.manifest[key]
    assert held(quick)["age"].tolist() == (IDS + 7).tolist()
    rows = [
        graphpipe.read_table(spark, output, "vertices/node", n).drop("run_id").where("id > 9")
        for n in ("quick", "checked")
    ]
    chispa.assert_df_equality(*rows, ignore_row_order=True)
    found = DeltaTable(output / "tables/vertices/node").get_add_actions()["num_records"]
    assert sum(found.to_pylist()) == 900


def test_a_row_that_a_check_would_notice_is_marked():
    int8, category = Transform(["log1p", "int8"], scale=0.01), Transform(["category"], ["a"])
    features = {
        "x": ArrayColumn("x", "x", "float64", (2,)),
        "n": ArrayColumn("n", "n", "int8", transform=int8),
        "c": ArrayColumn("c", "c", "int32", transform=category),
    }
    expected = Attributes(features, ArrayColumn("label", None, "int64", classes=["dog"]), ["train"])
    usual = {"x": [1.0, 2.0], "n": 1, "c": "a", "label": "dog", "split": "train"}
    fine = [{}, {"c": None}, {"label": None}, {"split": None}, {"split": ""}]
    odd = [{"x": own} for own in (None, [1.0], [1.0, None], [np.nan, 0.0], [1e39, 0.0])]
    odd += [{"n": None}, {"n": -1}, {"n": 9}, {"c": "b"}, {"label": "cat"}, {"split": "val"}]
    batch = pa.RecordBatch.from_pylist([usual | own for own in [*odd, *fine]])
    columns, marked = screened(expected, batch)
    assert marked.tolist() == [True] * len(odd) + [False] * len(fine)
    assert (columns["n"][-1], columns["c"][-5:].tolist()) == (69, [1, 0, 1, 1, 1])


def test_a_vertex_that_has_lost_its_row(spark, output, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Location, "link_to", lambda *_: False)  # As on a remote store.
    stay = IDS[(IDS % 7 > 0) & (IDS < 250)]
    arguments = (
        "refresh",
        output,
        "--from",
        "first",
        "--vertices",
        delta(tmp_path / "v", **vertices(2, stay)),
    )
    said = command(capsys, *arguments, status=2)
    assert "no row for 86 vertices of the run first, such as 0, 7, 14" in said
    arguments += "--lost-vertices", "keep"
    said = command(capsys, *arguments)
    assert "86 node vertices have no row" in said
    run, lost = graphpipe.open(output), np.setdiff1d(IDS, stay)
    np.testing.assert_equal(held(run, stay), {k: np.array(v) for k, v in vertices(2, stay).items()})
    np.testing.assert_equal(held(run, lost), {k: np.array(v) for k, v in vertices(1, lost).items()})
    assert "age is new, or has" in command(
        capsys, *arguments, "--transforms", "age=log1p", status=2
    )
    command(capsys, "prune", output, "--run-id", run.run_id, "--force")
    assert_whole(output, graphpipe.open(output))


def test_a_refresh_resumes_and_passes_gates(spark, output, tmp_path, capsys, monkeypatch):
    source = delta(tmp_path / "v", **vertices(2, np.arange(302)))
    config = {"edges": "unread", "parts": 9, "vertices": source, "max_schema_changes": 0}
    (tmp_path / "job.yaml").write_text(json.dumps(config))
    arguments = (
        "refresh",
        output,
        "--from",
        "latest",
        "--run-id",
        "r",
        "--config",
        tmp_path / "job.yaml",
    )
    with monkeypatch.context() as patch:
        patch.setattr(refreshing, "write_tables", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            command(capsys, *arguments)
    delta(source, "overwrite", **vertices(3))
    said = command(capsys, *arguments, status=3)
    assert "shards: kept from earlier work" in said
    assert "1 new ('cat')" in said
    assert graphpipe.open(output).run_id == "first"
    command(capsys, "publish", output, "--run-id", "r", "--force")
    np.testing.assert_equal(held(graphpipe.open(output))["age"], 2 * IDS)
    assert "another --run-id" in command(capsys, *arguments, status=2)


def test_bad_input_is_refused(spark, output, tmp_path, capsys):
    def refused(*options, status=2):
        return command(capsys, "refresh", output, "--from", "first", *options, status=status)

    twice = delta(tmp_path / "twice", **vertices(1, np.append(IDS, 5)))
    assert "1 ids more than once, such as 5" in refused("--vertices", twice)
    assert "this input has string ids" in refused("--ids", "string")
    assert "no complete run 'none'" in refused("--from", "none")
    (tmp_path / "job.yaml").write_text("nodes: {user: {table: v}}")
    assert "no node type 'user'" in refused("--config", tmp_path / "job.yaml")
    file = output / f"shards/first/part-00001/edges/{PLAIN}/indices.npy"
    file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    assert f"{file} has the wrong checksum" in refused(status=1)
    assert graphpipe.open(output).run_id == "first"


def test_a_released_run_is_refreshed(spark, released, capsys, monkeypatch):
    first, ids = graphpipe.open(released), np.arange(60)
    columns = {"features": ids / 2, "label": ["yak"] * 60, "split": ["train"] * 60}
    command(
        capsys, "refresh", released, "--from", "first", "--vertices", delta("v", id=ids, **columns)
    )
    run = graphpipe.open(released)
    assert_whole(released, run)
    assert of_the_cut(run) == of_the_cut(first)
    graph = FullGraph(run)
    assert graph.features()[run.global_ids(ids), 0].tolist() == (ids / 2).tolist()
    assert set(graph.labels().tolist()) == {2}
    nothing = "--features", "", "--label", "", "--split", ""
    command(capsys, "refresh", released, "--from", "latest", *nothing)
    assert_whole(released, run := graphpipe.open(released))
    assert len(of_the_cut(run)) == sum(map(len, run.manifest["files"].values()))


@pytest.mark.classic("analytics")
def test_types_added_vertices_and_analytics_carry_over(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    delta("lake/users", id=["a", "b"], features=[1.0, 2.0], label=[1, 0])
    delta("lake/rates", src=["a", "b", "c"], dst=[1, 1, 2])
    settings = {
        "nodes": {"user": {"table": "lake/users", "label": ""}, "movie": {"split": {"train": 0.5}}},
        "edges": [{"type": ["user", "rates", "movie"], "table": "lake/rates"}],
        "analytics": "components",
    }
    first = partition(spark, "out", unknown_vertices="add", fill_value=-1, **settings)
    monkeypatch.chdir("lake")
    delta("users", "overwrite", id=["a", "b"], features=[3.0, 4.0], label=[1, 0])
    command(capsys, "refresh", tmp_path / "out", "--from", "latest")
    run = graphpipe.open(tmp_path / "out")
    assert FullGraph(run).features("user")[run.global_ids([*"abc"], "user"), 0].tolist() == [
        3,
        4,
        -1,
    ]
    changed = {
        name
        for part, files in run.manifest["files"].items()
        for name in {*files, *first.manifest["files"][part]}
        if files.get(name) != first.manifest["files"][part].get(name)
    }
    assert changed == {"nodes/user/features/features.npy"}
    assert run.manifest["node_types"] == first.manifest["node_types"]
    delta("users", "overwrite", id=["a"], features=[3.0], label=[1])
    said = command(capsys, "refresh", tmp_path / "out", "--from", "latest", status=2)
    assert "no row for 1 vertices" in said
    assert "such as 'b'" in said
