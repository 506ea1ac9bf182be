"""A store's client is imported only for that store, and a missing one names its extra."""

import re
import sys

import pytest

import graphpipe
from graphpipe.cli import main
from graphpipe.storage import access
from graphpipe.storage.location import Location
from tests.processes import finished, python

CLIENTS = ["azure", "boto3", "botocore", "google.cloud", "hdfs_native"]
ON_DISK = """import sys
import pyarrow as pa
from deltalake import write_deltalake
import graphpipe.reading.run
from graphpipe.storage.delta_tables import snapshot
from graphpipe.storage.location import Location
folder, *clients = sys.argv[1:]
write_deltalake(folder, pa.table({"id": [7]}))
assert snapshot(Location.parse(folder)).rows() == [{"id": 7}]
assert Location.parse("s3://lake/a").uri == "s3a://lake/a"
assert not (loaded := sys.modules.keys() & clients), loaded"""


def test_a_disk_needs_no_client(tmp_path):
    status, said = finished(tmp_path / "log", python(ON_DISK, tmp_path / "table", *CLIENTS))
    assert status == 0, said


@pytest.mark.parametrize(
    ("scheme", "module", "extra"),
    [
        ("s3", "boto3", "s3"),
        ("s3a", "boto3", "s3"),
        ("abfs", "azure.identity", "azure"),
        ("abfss", "azure.storage.blob", "azure"),
        ("hdfs", "hdfs_native", "hdfs"),
    ],
)
def test_a_missing_client_names_its_extra(monkeypatch, capsys, scheme, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    output = f"{scheme}://127.0.0.1:1/out"
    line = f'{scheme}:// needs the {extra} extra: pip install "graphpipe[{extra}]"'
    for run_id in (None, "r"):
        with pytest.raises(graphpipe.InputError, match=f"^{re.escape(line)}$"):
            graphpipe.open(output, run_id)
    for command in ("runs", "verify"):
        assert main([command, output]) == 2
        assert capsys.readouterr().err == f"Error: {line}\n"


@pytest.mark.parametrize("store", access.STORES)
def test_what_a_variable_stands_for_is_also_taken_from_spark(store):
    assert all(re.match(access.WANTED, key) for key in store.variables)


@pytest.mark.parametrize(
    ("text", "uri", "kind"),
    [
        ("/a", "file:///a", "disk"),
        ("s3://b/a", "s3a://b/a", "s3"),
        ("gcs://b/a", "gs://b/a", "gcs"),
        ("wasbs://c@b/a", "wasbs://c@b/a", "azure"),
        ("hdfs:///a", "hdfs:///a", "hdfs"),
        ("oss://b/a", "oss://b/a", None),
    ],
)
def test_a_scheme_gives_the_store_and_what_spark_calls_it(text, uri, kind):
    assert (Location.parse(text).uri, Location.parse(text).kind) == (uri, kind)


def test_a_spark_without_a_client_is_told_which_to_add():
    assert {store.kind: store.spark_client("3.4.2") for store in access.STORES} == {
        "s3": "org.apache.hadoop:hadoop-aws:3.4.2 to spark.jars.packages",
        "gcs": "the shaded jar of Google's gcs-connector to spark.jars",
        "azure": "org.apache.hadoop:hadoop-azure:3.4.2 to spark.jars.packages",
        "hdfs": "one",
    }
