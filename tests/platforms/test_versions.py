"""What differs by version gives the same result on each."""

import re

import pyarrow.parquet as pq
import pytest

from graphpipe import GraphpipeError, InputError
from graphpipe.spark import jars, versions
from graphpipe.spark.work import Work
from graphpipe.storage.location import Location
from tests.processes import ROOT
from tests.runs import delta, partition

pytestmark = pytest.mark.short


def test_row_groups_are_bounded(spark, tmp_path):
    work = Work(spark, Location.parse(tmp_path), block_edges=1500)
    rows = spark.range(0, 10_000, 1, 1)
    work.write_all("staged", [(rows, {}), (rows, {})])
    files = [pq.read_metadata(file) for file in tmp_path.rglob("*.parquet")]
    sizes = [file.row_group(n).num_rows for file in files for n in range(file.num_row_groups)]
    assert (max(sizes), sum(sizes)) == (work.chunk_rows, 20_000)


def test_a_sum_that_overflows_is_refused(spark, tmp_path):
    edges = delta(tmp_path / "edges", src=[1, 2], dst=[2, 1], w=[2**62, 2**62])
    with pytest.raises(InputError, match="--merge sum exceeds a 64-bit integer"):
        partition(spark, tmp_path, edges=edges, edge_features="w", undirected=True, merge="sum")


@pytest.mark.parametrize(
    ("server", "connect", "words"), [("3.4.4", False, "3.5 or later"), ("3.5.1", True, "4.0 or")]
)
def test_a_spark_that_is_too_old_is_refused(server, connect, words):
    with pytest.raises(GraphpipeError, match=words):
        versions.require_supported(server, connect)


def test_the_docs_name_the_jars_that_setup_picks():
    text = (ROOT / "docs/platforms.md").read_text()
    for version in [(3, 5, 1), (3, 5, 10), (4, 0, 5), (4, 1, 4)]:
        assert all(name in text for name in versions.jars(version).packages.split(","))
    assert re.search(
        f" {versions.jars((4, 1, 4)).packages}\n", (ROOT / "conf/cluster.conf").read_text()
    )


def test_setup_replaces_the_jars_that_it_gave_another_spark(tmp_path, monkeypatch):
    def fetch(packages, folder):
        folder.mkdir(parents=True)
        for _, name, version in (package.split(":") for package in packages.split(",")):
            (folder / f"{name}-{version}.jar").touch()

    (folder := tmp_path / "jars").mkdir()
    (folder / "spark-core-1.jar").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(jars, "_spark_jars", lambda: folder)
    monkeypatch.setattr(jars, "_fetch", fetch)
    new, old = versions.jars((4, 1, 4)), versions.jars((3, 5, 10))
    monkeypatch.setattr(versions, "jars", lambda: new)
    jars.install_jars(s3=True)
    monkeypatch.setattr(versions, "jars", lambda: old)
    with pytest.raises(GraphpipeError, match="another Spark's Delta"):
        jars.missing_jars()
    jars.install_jars(s3=False)
    names = {"spark-core-1", "delta-spark_2.12-3.3.3", "graphframes-spark3_2.12-0.11.0"}
    assert {jar.stem for jar in folder.glob("*.jar")} == names
