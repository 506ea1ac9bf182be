"""`--catalog-schema` registers the tables, with views of the latest published run."""

import pytest

from graphpipe import InputError
from graphpipe.lifecycle.catalog import Catalog
from graphpipe.spark import sql
from graphpipe.storage import location
from graphpipe.storage.location import Location
from tests.runs import command, delta, partition


def rows(spark, query):
    return sorted(map(tuple, spark.sql(query).collect()))


@pytest.mark.short
@pytest.mark.ci
def test_the_views_follow_publishing_and_pruning(spark, tmp_path, capsys):
    output, edges = tmp_path / "it's 100% é", delta(tmp_path / "edges", src=[1, 2], dst=[2, 3])
    latest, named = "SELECT run_id, id FROM graphs.vertices_latest", {"catalog_schema": "graphs"}
    partition(spark, output, edges=edges, run_id="a", **named)
    assert rows(spark, latest) == [("a", 1), ("a", 2), ("a", 3)]

    delta(edges, "overwrite", src=[7], dst=[8])
    partition(spark, output, edges=edges, run_id="b", no_publish=True, edge_table=True, **named)
    assert rows(spark, latest) == [("a", 1), ("a", 2), ("a", 3)]
    assert "ends when this Spark does" in command(capsys, "publish", output, "--run-id=b")
    assert rows(spark, latest) == [("b", 7), ("b", 8)]
    assert rows(spark, "SELECT src, dst FROM graphs.edges_latest") == [(7, 8)]
    assert rows(spark, "SELECT run_id FROM graphs.runs") == [("a",), ("b",)]

    command(capsys, "publish", output, "--run-id=b")
    command(capsys, "prune", output, "--run-id=b", "--force")
    assert rows(spark, "SELECT run_id FROM graphs.runs_latest") == [("a",)]
    with pytest.raises(InputError, match=r"graphs\.runs exists, and is not of"):
        partition(spark, tmp_path / "other", edges=edges, **named)
    assert not (tmp_path / "other").exists()


def test_a_typed_graph_has_a_table_for_each_type(spark, tmp_path):
    edges = {
        "type": ["Web-user", "rates", "movie"],
        "table": delta(tmp_path / "e", src=[1], dst=["x"]),
    }
    schema = "spark_catalog.typed"
    partition(spark, tmp_path / "out", edges=[edges], tables=tmp_path / "t", catalog_schema=schema)
    assert rows(spark, "SELECT id FROM typed.vertices_web_user_latest") == [(1,)]
    assert rows(spark, "SELECT id FROM typed.vertices_movie_latest") == [("x",)]


def test_what_would_fail_after_the_job_is_refused_before(spark, tmp_path, monkeypatch):
    def check(words, schema, types=("node",)):
        with pytest.raises(InputError, match=words):
            Catalog(spark, Location.parse(tmp_path), schema, types, []).check()

    spark.sql("CREATE SCHEMA theirs")
    spark.sql("CREATE VIEW theirs.parts_latest AS SELECT 1 AS one")
    check(r"theirs\.parts_latest exists", "theirs")
    check("named vertices_a_b", "new", ["a-b", "a_b"])
    check("named vertices_latest", "new", ["node", "latest"])
    check("Cannot register tables in nowhere.graphs", "nowhere.graphs")
    monkeypatch.setattr(location, "VOLUMES", str(tmp_path))
    check("--tables in an external location", "new")
    with pytest.raises(InputError, match="Bad catalog_schema"):
        partition(spark, tmp_path, edges="e", catalog_schema="a`; DROP SCHEMA theirs")


@pytest.mark.short
def test_text_stays_text_in_sql(spark):
    text = "it's \\n `a` ${spark.app.name} é %41"
    assert rows(spark, f"SELECT {sql.literal(text)}") == [(text,)]
    assert spark.sql(f"SELECT 1 AS {sql.identifier('a`.b')}").columns == ["a`.b"]
