"""Whole runs on graphs of awkward ids, shapes and types."""

import numpy as np
import pytest
from chispa import assert_df_equality

from graphpipe.spark.versions import INSTALLED
from graphpipe.spark.work import Work
from tests import graphs
from tests.runs import (
    PLAIN,
    assert_stores,
    assert_whole,
    checksums,
    delta,
    partition,
    stored_edges,
    table,
)


@pytest.mark.ci
def test_the_arrays_do_not_depend_on_files_plans_or_cores(spark, tmp_path, monkeypatch):
    src, dst = graphs.communities()
    one = delta(tmp_path / "one", src=src, dst=dst)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(src)), 7):
        seven = delta(tmp_path / "seven", "append", src=src[rows], dst=dst[rows])
    options = {"parts": 4, "driver_edges": 10_000, "block_edges": 20_000, "no_publish": True}
    first = partition(spark, tmp_path / "out", edges=one, **options)
    monkeypatch.setattr(Work, "cores", 1)
    spark.conf.set("spark.sql.adaptive.enabled", True)
    try:
        second = partition(spark, tmp_path / "out", edges=seven, **options)
    finally:
        spark.conf.set("spark.sql.adaptive.enabled", False)
    assert first.run_id != second.run_id
    assert checksums(first) == checksums(second)
    assert first.manifest["metrics"]["passes"] > 10
    assert first.manifest["metrics"]["blocks"] > 1
    assert_stores(tmp_path / "out", first, src, dst)


@pytest.mark.parametrize("direction", ["in", "out"])
def test_what_each_part_sends_and_receives(spark, tmp_path, direction):
    src, dst = graphs.communities(600, 6000)
    edges, output = delta(tmp_path / "edges", src=src, dst=dst), tmp_path / "out"
    run = partition(spark, output, edges=edges, parts=3, hub_degree=12, direction=direction)
    owner = table(output, "vertices/node").set_index("id").part.sort_index()
    flows = graphs.traffic(*np.array(stored_edges(output, run.run_id)).T, owner, 3)
    parts = table(output, "parts").sort_values("part")
    assert [parts.messages_sent.tolist(), parts.messages_received.tolist()] == flows
    assert run.manifest["metrics"]["max_part_messages"] == np.max(flows)


def test_extreme_ids_mixed_widths_and_odd_names(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    src, dst = [-1, 0, 5, 5, 5], [-(2**63), 2**63 - 1, -1, -1, 5]
    delta("edges.delta", SRC=np.array(src, np.int32), Dst=dst)
    output = tmp_path / "sortie d'été 100%"
    run = partition(spark, output.name, edges="edges.delta", direction="out")
    assert_stores(output, run, src, dst)
    assert_whole(output, run)
    assert set(table(output, "vertices/node").id) == {*src, *dst}


@pytest.mark.short
def test_string_ids_undirected_with_an_edge_table(spark, tmp_path):
    given = [
        ("007", "7"),
        ("7", "007"),
        ("Zürich", "a b"),
        ("a b", "a b"),
        ("a b", "a b"),
        ("", "A B"),
    ]
    collation = "collate UTF8_LCASE" if INSTALLED >= (4,) else ""
    edges = spark.createDataFrame(given, f"`it's ``a``.b` string, dst string {collation}")
    run = partition(
        spark, tmp_path, edges=edges, src="it's `a`.b", undirected=True, edge_table=True
    )
    expected = {*given, *((v, u) for u, v in given)}
    assert_stores(tmp_path, run, *zip(*expected, strict=True))
    assert_whole(tmp_path, run)
    written = spark.read.format("delta").load(str(tmp_path / "tables/edges" / PLAIN))
    shards = spark.createDataFrame(
        stored_edges(tmp_path, run.run_id), "src string, dst string, part int"
    )
    assert_df_equality(written.select("src", "dst", "part"), shards, ignore_row_order=True)


@pytest.mark.slow
def test_a_star_is_split_or_else_named_in_a_warning(spark, tmp_path):
    leaves = np.arange(1, 100_001)
    star = delta(tmp_path / "star", src=leaves, dst=np.full(100_000, -42))
    options = {"edges": star, "parts": 4, "no_publish": True}
    split = partition(spark, tmp_path / "out", **options)
    metrics = split.manifest["metrics"]
    assert (metrics["hubs"], metrics["messages"]) == (1, 3)
    assert max(metrics["vertex_imbalance"], metrics["edge_imbalance"]) <= 1.05
    assert split.degrees(side="in")[split.global_ids([-42])] == 100_000
    assert_whole(tmp_path / "out", split)
    with pytest.warns(UserWarning, match="impossible: the hub -42 alone keeps 100,000 edges"):
        whole = partition(spark, tmp_path / "out", hub_degree="off", **options)
    assert whole.manifest["metrics"]["edge_imbalance"] == 4.0


def test_vertices_but_no_edges_in_one_part(spark, tmp_path):
    edges = spark.createDataFrame([], "src long, dst long")
    run = partition(spark, tmp_path, edges=edges, vertices=spark.range(5), parts=1)
    assert run.degree_tensor.tolist() == [0] * 5
    assert run.part(0).csr().indptr.tolist() == [0] * 6
    assert table(tmp_path, "skew")[["gini", "max_degree"]].to_numpy().tolist() == [[0, 0], [0, 0]]
    assert_whole(tmp_path, run)


@pytest.mark.short
@pytest.mark.usefixtures("on_executors")
def test_typed_graph(spark, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    friends, pets = (
        rng.integers(999, size=(2, 5000)),
        [rng.integers(999, size=300), rng.integers(3, size=300)],
    )
    config = tmp_path / "graph.yaml"
    config.write_text(f"""
nodes:
  person: {{table: {delta(tmp_path / "people", key=np.arange(1000))}, id: key}}
  pet: {{}}
  city:
edges:
  - type: [person, loves, person]
    table: {delta(tmp_path / "a", src=friends[0], dst=friends[1])}
  - type: [person, loves, pet]
    table: {delta(tmp_path / "b", owner=pets[0], animal=pets[1])}
    src: owner
    dst: animal
    reverse: loved_by
  - type: [pet, guards, city]
    table: {delta(tmp_path / "c", src=[2, 1], dst=["Oslo", "Rome"], active=[True, False])}
    where: active
""")
    output = tmp_path / "out"
    run = partition(spark, output, config=config, parts=4, balance="vertices,edges,person")
    assert {t: run.num_vertices(t) for t in run.node_types} == {"city": 1, "person": 1000, "pet": 3}
    assert_stores(output, run, *friends, "person__loves__person")
    assert_stores(output, run, *pets, "person__loves__pet")
    assert_stores(output, run, *pets[::-1], "pet__loved_by__person")
    assert_stores(output, run, [2], ["Oslo"], "pet__guards__city")
    assert_whole(output, run)
    assert len({tuple(files) for files in checksums(run).values()}) == 1
    assert run.manifest["edge_types"]["pet__loved_by__person"]["reverse_of"] == "person__loves__pet"
    people = table(output, "vertices/person").sort_values("id")
    expected = np.bincount(np.concatenate([friends[0], pets[0]]), minlength=1000)
    assert people.out_degree.tolist() == expected.tolist()
    assert (people.in_degree.iloc[-1], people.part.value_counts().max() <= 262) == (0, True)
    assert (
        run.degrees(by="node_type")["person"][people.global_id.to_numpy()].tolist()
        == expected.tolist()
    )
    assert run.degree_tensor["pet", "guards", "city"].sum() == 1
    assert len(table(output, "skew")) == 8


def test_the_hash_method_costs_what_the_summary_says_a_hash_cut_does(spark, tmp_path):
    src, dst = graphs.communities()
    edges = delta(tmp_path / "edges", src=src, dst=dst)
    with pytest.warns(UserWarning, match="does not hold parts to a limit"):
        run = partition(
            spark, tmp_path, edges=edges, method="hash", hub_degree="off", parts=8, seed=3
        )
    for key, value in run.manifest["hash_cut"].items():
        assert run.manifest["metrics"][key] == value
    vertices = spark.read.format("delta").load(str(tmp_path / "tables/vertices/node"))
    assert vertices.where("part != pmod(xxhash64(3L, id), 8)").count() == 0
