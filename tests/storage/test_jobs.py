"""The whole job on each store that Spark can reach here, with only Spark told how."""

import contextlib
import os
import shlex

import pytest

import graphpipe
from graphpipe.cli import main
from graphpipe.spark.versions import INSTALLED
from graphpipe.storage import access
from graphpipe.storage.location import Location
from tests import graphs
from tests.platforms import PLATFORM, connect
from tests.processes import finished, python
from tests.runs import checksums, delta, partition

JOB = """import sys
from graphpipe.cli import main
from graphpipe.pipeline import running
from graphpipe.spark.session import start_session
running.SMALL_GRAPH = 0
edges, root = sys.argv[1:]
spark = start_session(s3=root.startswith("s3"))
spark.conf.set("spark.sql.codegen.wholeStage", False)
writer = spark.read.format("delta").load(edges).write.format("delta")
writer.save(table := f"{root}/edges".replace("s3:", "s3a:"))
job = ["partition", f"--edges={root}/edges", f"--output={root}/out", "--parts=2"]
assert main(["check", f"--output={root}/out"]) == 0
assert main([*job, "--run-id=r", f"--tables={root}/tables"]) == 0
assert main(["stats", *job[1:], "--run-id=old"]) == 0
assert main(["prune", f"{root}/out", "--run-id=old"]) == 0
spark.sql("SELECT 1L src, -1L dst").write.format("delta").mode("append").save(table)
assert main([*job, "--previous=r", "--no-publish", "--run-id=older"]) == 0
assert main(["prune", f"{root}/out", "--run-id=older"]) == 0"""


@contextlib.contextmanager
def spark_with(folder, place):
    """Yield the variables that give a command such a Spark."""
    settings = {f"spark.hadoop.{key}": value for key, value in place.hadoop.items()}
    if PLATFORM == "connect":
        from graphpipe.spark.jars import missing_jars

        jars = [*place.jars, *(missing_jars(s3=True) if place.uri.startswith("s3") else [])]
        keys = {name: value for name, value in place.variables.items() if "_KEY" in name}
        with connect.serving(folder, settings, jars, **keys) as url:
            yield {"SPARK_REMOTE": url, **keys}  # The server shows no client its own.
    else:
        words = [f"--conf={key}={value}" for key, value in settings.items()]
        words += [f"--driver-class-path={os.pathsep.join(map(str, place.jars))}"] * bool(place.jars)
        yield {"PYSPARK_SUBMIT_ARGS": shlex.join([*words, "pyspark-shell"])}


@pytest.fixture(scope="module")
def on_disk(spark, tmp_path_factory):
    folder, (src, dst) = tmp_path_factory.mktemp("graph"), graphs.communities(300, 3000)
    edges = delta(folder / "edges", src=src, dst=dst)
    return edges, checksums(partition(spark, folder / "out", edges=edges, no_publish=True))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("s3", marks=pytest.mark.ci),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("gcs", "azure", "hdfs")),
    ],
)
def test_a_job_gives_the_shards_that_it_gives_on_a_disk(name, emulator, on_disk, tmp_path, capsys):
    (edges, expected), place = on_disk, emulator(name)
    if name == "azure" and INSTALLED < (4, 1):
        pytest.skip("before Hadoop 3.4.2, ABFS needs an API that Azurite lacks")
    root = f"{place.uri}/job"
    with spark_with(tmp_path, place) as variables:
        status, log = finished(tmp_path / "log", python(JOB, edges, root), **variables)
    assert status == 0, log
    assert "Left" not in log
    assert "Read 1 rows of the change: 1 edges came" in log

    access.adopt(place.hadoop)
    assert checksums(graphpipe.open(f"{root}/out", cache=tmp_path / "cache")) == expected
    assert main(["verify", f"{root}/out"]) == main(["runs", f"{root}/out"]) == 0
    assert "latest" in capsys.readouterr().out
    left = Location.parse(root).files()
    assert not [path for path in left if "old" in path or "/_work/" in path or "_check" in path]
