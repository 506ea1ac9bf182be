"""Bad input gets exit status 2, names its cause, and publishes nothing."""

import pytest

from graphpipe.cli import main
from graphpipe.stages.inputs.delta import pin_table
from graphpipe.storage.location import Location
from tests.runs import assert_stores, delta, partition, settings, table


@pytest.fixture
def refused(spark, tmp_path, capsys):
    def check(words, edges, *options):
        output = tmp_path / "out"
        arguments = ["--edges", edges, "--output", output, "--parts", 2, *options]
        assert main(["partition", *map(str, arguments)]) == 2
        error = capsys.readouterr().err
        assert "Traceback" not in error
        for word in words:
            assert word in error[error.index("Error: ") :]
        assert len(error[error.index("Error: ") :].splitlines()) == 1
        assert not [path for path in output.rglob("*") if path.is_file()]

    return check


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"src": [1], "dst": ["a"]}, ["src of", "is bigint", "dst of", "is string"]),
        ({"src": [1.0], "dst": [2.0]}, ["src of", "is double"]),
        ({"from": [1], "to": [2]}, ["no column named 'src'", "from, to"]),
        ({"src": [1, None, 3], "dst": [None, 8, 4]}, ["2 edges with a null end", "(None, 8)"]),
        ({"src": [1], "dst": [1]}, ["1 vertices cannot fill 2 parts"]),
    ],
)
def test_bad_edges(refused, tmp_path, columns, words):
    refused(words, delta(tmp_path / "edges", **columns))


@pytest.mark.short
def test_bad_filters_and_versions(refused, spark, tmp_path):
    edges = delta(tmp_path / "edges", src=[1], dst=[2], note=["x"])
    refused(["no edges and no vertices"], edges, "--where", "src > 5")
    refused(["activ", "src, dst, note"], edges, "--where", "activ")
    refused(["does not work"], edges, "--where", "src >")
    with settings(spark, {"spark.sql.ansi.enabled": True}):
        refused(["CAST_INVALID_INPUT"], edges, "--where", "cast(note as int) > 0")
    refused(["version 9"], edges, "--edges-version", 9)


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ([1, 2], ["1 vertices that", "such as 3", "--unknown-vertices"]),
        ([1, 2, 3, 3], ["1 ids more than once", "such as 3"]),
        ([1, 2, 3, None], ["1 rows with a null id"]),
        (["1", "2", "3"], ["two types"]),
    ],
)
def test_bad_vertices(refused, tmp_path, ids, words):
    edges = delta(tmp_path / "edges", src=[1, 2], dst=[2, 3])
    refused(words, edges, "--vertices", delta(tmp_path / "vertices", id=ids), "--run-id", "r")


def test_what_is_not_a_delta_table(refused, spark, tmp_path):
    frame = spark.createDataFrame([(1, 2, "a")], "src long, dst long, day string")
    frame.write.format("delta").partitionBy("day").save(str(tmp_path / "edges"))
    frame.write.saveAsTable("parquet_edges", format="parquet")
    frame.createOrReplaceTempView("edge_view")
    refused(["does not exist", "holds edges"], tmp_path / "egdes")
    refused([f"the table's root, {tmp_path / 'edges'}"], tmp_path / "edges/day=a")
    refused(["no Delta table, so it has no version"], "edge_view", "--edges-version", 0)
    refused(["neither a folder nor a table", "parquet_edges"], "nothing")
    refused(["neither a folder nor a table"], "x; DROP TABLE parquet_edges")


def test_an_input_needs_only_spark_to_reach_it(refused, spark, tmp_path, monkeypatch):
    def forbidden(self):
        if "edges" in self.path.removeprefix(str(tmp_path)):
            raise PermissionError
        return names(self)

    edges, names = delta(tmp_path / "edges ${a}'", src=[1], dst=[2]), Location.names
    monkeypatch.setattr(Location, "names", forbidden)
    delta(edges, "append", src=[3], dst=[4])
    frame, pin = pin_table(spark, edges, None)
    assert (frame.count(), pin.version, pin.commit) == (2, 1, None)
    refused(["Cannot open dbfs:///mnt/e", "No FileSystem for scheme"], "dbfs:/mnt/e")


def test_options_drop_bad_edges_and_keep_them_in_a_table(spark, tmp_path):
    edges = delta(tmp_path / "edges", src=[1, 2, None, 9, 2], dst=[2, 1, 1, 8, 3])
    options = {"edges": edges, "vertices": spark.range(1, 3), "null_endpoints": "drop", "parts": 1}
    output = tmp_path / "out"
    run = partition(spark, output, unknown_vertices="drop", no_publish=True, **options)
    assert_stores(output, run, [1, 2], [2, 1])
    assert (run.manifest["dropped_edges"], run.num_vertices()) == (3, 2)
    assert set(
        table(output, "dropped_edges")[["src", "dst", "reason"]].itertuples(False, None)
    ) == {
        (None, "1", "null_endpoint"),
        ("9", "8", "unknown_vertex"),
        ("2", "3", "unknown_vertex"),
    }
    run = partition(spark, output, unknown_vertices="add", no_publish=True, **options)
    assert_stores(output, run, [1, 2, 9, 2], [2, 1, 8, 3])
