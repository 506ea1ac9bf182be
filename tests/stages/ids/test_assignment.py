"""Owners that come from a table or a baseline."""

import pytest

from graphpipe import InputError
from tests import graphs
from tests.runs import assert_stores, assert_whole, delta, partition, table


def test_an_earlier_runs_owners_can_be_given_back(spark, tmp_path):
    src, dst = graphs.communities(500, 4000, 50)
    options = {"edges": delta(tmp_path / "edges", src=src, dst=dst), "parts": 3, "no_publish": True}
    partition(spark, tmp_path, method="metis", hub_degree="off", run_id="a", **options)
    owners = {"assignment": tmp_path / "tables/vertices/node", "assignment_where": "run_id = 'a'"}
    run = partition(spark, tmp_path, run_id="b", **owners, **options)
    first, second = (table(tmp_path, "vertices/node", name).sort_values("id") for name in "ab")
    assert first.part.tolist() == second.part.tolist()
    assert (run.manifest["settings"]["method"], second.is_hub.any()) == ("assignment", True)
    assert_stores(tmp_path, run, src, dst)
    assert_whole(tmp_path, run)


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([(1, 0), (9, 1)], "no part to 1 vertices, such as 2"),
        ([(1, 0), (2, 1), (2, 0)], "several parts to 1 vertices, such as 2"),
        ([(1, 0), (2, 2)], "outside 0 to 1 to 1 vertices, such as 2"),
        ([(1, 0.0)], "part of .* is double"),
    ],
)
def test_a_bad_assignment_is_refused(spark, tmp_path, rows, words):
    edges = spark.createDataFrame([(1, 2)], ["src", "dst"])
    with pytest.raises(InputError, match=words):
        partition(
            spark, tmp_path, edges=edges, assignment=spark.createDataFrame(rows, ["id", "part"])
        )


def test_a_driver_baseline_refuses_a_graph_above_the_limit(spark, tmp_path):
    edges = spark.range(10).selectExpr("id src", "id % 3 dst")
    with pytest.raises(InputError, match="10 edges, and --method greedy runs on the driver"):
        partition(spark, tmp_path, edges=edges, method="greedy", driver_edges=9)
