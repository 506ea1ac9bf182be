import sys

import networkx as nx
import numpy as np
import pyarrow.parquet as pq
import pytest

import graphpipe
from graphpipe.cli import main
from tests.processes import ROOT
from tests.runs import assert_whole, delta, partition, read_delta

pytestmark = pytest.mark.classic("analytics")


def test_analytics_equal_networkx_on_a_real_graph(spark, datasets, tmp_path, capsys):
    flights = pq.read_table(datasets / "openflights/edges.parquet").to_pydict()
    graph = nx.MultiDiGraph(list(zip(flights["src"], flights["dst"], strict=True)))
    graph.add_nodes_from(["alone", "007"])
    assert graph.number_of_edges() > nx.DiGraph(graph).number_of_edges()
    command = ["analyze", "--edges", delta(tmp_path / "e", src=flights["src"], dst=flights["dst"])]
    command += ["--vertices", delta(tmp_path / "v", id=list(graph)), "--output", str(tmp_path)]
    assert main([*command, "--landmarks", "LHR,nowhere"]) == 2
    assert "'nowhere' is not a vertex" in capsys.readouterr().err
    cached = set(spark._jsc.getPersistentRDDs())
    assert main([*command, "--landmarks", "LHR,007"]) == 0
    assert set(spark._jsc.getPersistentRDDs()) <= cached

    ranks, components, distances = (
        read_delta(tmp_path / "analytics" / name / "node").to_pandas()
        for name in ("pagerank", "components", "distances")
    )
    assert ranks.pagerank.sum() == pytest.approx(1, abs=1e-12)
    expected = nx.pagerank(graph, tol=1e-15, max_iter=1000)
    assert dict(zip(ranks.id, ranks.pagerank, strict=True)) == pytest.approx(expected, rel=1e-3)
    found = set(components.groupby("component").id.agg(frozenset))
    assert found == set(map(frozenset, nx.weakly_connected_components(graph)))
    for landmark in ("LHR", "007"):
        own = distances[distances.landmark == landmark]
        assert dict(zip(own.id, own.distance, strict=True)) == nx.shortest_path_length(
            graph, landmark
        )


def test_a_typed_run_has_them_as_features_and_opens_as_a_graphframe(spark, tmp_path):
    rates = [(1, "a"), (2, "a"), (2, "b"), (3, "c")]
    users, movies = zip(*rates, strict=True)
    edges = {"type": ["user", "rates", "movie"], "reverse": "rated_by"}
    edges["table"] = delta(tmp_path / "rates", src=users, dst=movies)
    run = partition(spark, tmp_path / "out", edges=[edges], landmarks=["user:1", "movie:c"])
    assert_whole(tmp_path / "out", run)
    parts = [run.part(number) for number in range(2)]
    hops = {
        vertex: row
        for part in parts
        for kind in run.node_types
        for vertex, row in zip(
            part.ids(kind).to_pylist(), part.feature("distances", kind).tolist(), strict=True
        )
    }
    assert hops == {1: [0, -1], "a": [1, -1], 2: [2, -1], "b": [3, -1], 3: [-1, 1], "c": [-1, 0]}

    graph = graphpipe.graphframe(spark, tmp_path / "out")
    vertices = {row.id: row for row in graph.vertices.collect()}
    assert sorted(vertices) == list(np.arange(6))
    stored = [(vertices[e.src].user_id, vertices[e.dst].user_id) for e in graph.edges.collect()]
    assert sorted(stored) == sorted(p for u, m in rates for p in [(str(u), m), (m, str(u))])

    sys.path.append(str(ROOT / "examples"))
    from pregel import highest_part_nearby

    spark.sparkContext.setCheckpointDir(str(tmp_path / "checkpoints"))
    part_of, links = {row.user_id: row.part for row in vertices.values()}, nx.Graph(stored)
    expected = {v: max(map(part_of.get, nx.ego_graph(links, v, 2))) for v in links}
    assert {row.user_id: row.highest for row in highest_part_nearby(graph).collect()} == expected


def test_analytics_see_only_what_training_may(spark, tmp_path):
    """Training has a path. A test edge, and a late one with no split, would cut it short."""
    rates = delta(tmp_path / "rates", src=[0, 1, 2, 0], dst=[1, 2, 3, 3], at=[1, 2, 3, 9])
    tags = delta(tmp_path / "tags", src=[3, 0], dst=[4, 4], at=[4, 5])
    edges = [
        {"type": ["v", "rates", "v"], "table": rates, "time": "at", "time_split": "train,5,test"},
        {"type": ["v", "tags", "v"], "table": tags, "time": "at"},
    ]
    settings = {"analytics": "pagerank,distances", "landmarks": "0", "parts": 1}
    run = partition(spark, tmp_path / "out", edges=edges, **settings)
    order, ranks = run.global_ids(range(5)), nx.pagerank(nx.path_graph(5, nx.DiGraph), tol=1e-12)
    assert run.part(0).feature("distances")[order, 0].tolist() == [0, 1, 2, 3, 4]
    assert run.part(0).feature("pagerank")[order].tolist() == pytest.approx([*ranks.values()], 1e-3)
    for held_out, count in [(None, 4), ([], 6)]:
        assert (
            graphpipe.graphframe(spark, tmp_path / "out", held_out=held_out).edges.count() == count
        )
