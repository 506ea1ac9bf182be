"""Which version of a table is read, and that all of it is."""

import os
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from pyspark.errors import AnalysisException

from graphpipe import InputError
from graphpipe.spark.work import Work
from tests.runs import assert_stores, delta, partition, settings

DAYS = [datetime.now(UTC) - timedelta(days) for days in (3, 2, 1, 0)]


@pytest.fixture
def edges(tmp_path):
    """Give a table that got an edge on each of the last three days."""
    for day in range(3):
        delta(tmp_path / "edges", "append", src=[day], dst=[day + 1])
    for day, commit in zip(DAYS, sorted(tmp_path.glob("edges/_delta_log/*.json")), strict=False):
        os.utime(commit, (day.timestamp(),) * 2)
    return tmp_path / "edges"


@pytest.mark.short
def test_read_at_takes_the_table_as_it_was(spark, edges, tmp_path):
    output, job = tmp_path / "out", {"edges": edges, "method": "hash"}
    with settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        run = partition(spark, output, read_at=DAYS[2] - timedelta(hours=1), **job)
    assert_stores(output, run, [0, 1], [1, 2])
    assert partition(spark, output, edges_version=1, **job).run_id == run.run_id
    assert_stores(output, partition(spark, output, read_at=DAYS[3], **job), [0, 1, 2], [1, 2, 3])
    refused = {
        "no version from 2025-12-31": {"read_at": "2025-12-31"},
        "today's clock": {"read_at": DAYS[3], "where": "current_date() > '2020-01-01'"},
        "has no past": {
            "read_at": DAYS[3],
            "edges": spark.read.format("delta").load(str(edges)),
        },
    }
    for words, options in refused.items():
        with pytest.raises(InputError, match=words):
            partition(spark, output, **job | options)


@pytest.mark.parametrize("fault", ["Missing", "Corrupt"])
def test_a_session_that_skips_files_loses_no_edges(spark, edges, tmp_path, fault):
    file, key = next(edges.glob("*.parquet")), f"spark.sql.files.ignore{fault}Files"
    file.unlink() if fault == "Missing" else file.write_bytes(bytes(file.stat().st_size))
    with settings(spark, {key: "true"}):
        with pytest.raises(InputError, match="missing or damaged"):
            partition(spark, tmp_path / "out", edges=edges)
        assert spark.conf.get(key) == "true"


def test_a_table_that_refuses_time_travel_is_copied(spark, edges, tmp_path, monkeypatch):
    """As Unity Catalog does where a table has row filters."""
    reader = type(spark.read)

    def option(self, key, value, real=reader.option):
        if key == "versionAsOf":
            raise AnalysisException("[ROW_LEVEL_SECURITY_FEATURE_NOT_SUPPORTED.TIME_TRAVEL] No.")
        return real(self, key, value)

    spark.sql(f"CREATE TABLE filtered USING delta LOCATION '{edges}'")
    try:
        monkeypatch.setattr(reader, "option", option)
        run = partition(spark, tmp_path / "out", edges="filtered", method="hash")
    finally:
        spark.sql("DROP TABLE filtered")
    assert_stores(tmp_path / "out", run, [0, 1, 2], [1, 2, 3])
    assert list(run.manifest["inputs"]["edges/node__to__node"]) == ["rows_hash"]


@pytest.mark.short
def test_the_files_of_a_task_that_ran_twice_count_once(spark, edges, tmp_path, monkeypatch):
    write_all = Work.write_all

    def with_a_late_twin(self, name, frames):
        written = write_all(self, name, frames)
        for file in (file for frame in written for file in frame.files):
            shutil.copy(file.path, (file.parent / f"{'0' * 32}-0.parquet").path)
        return written

    monkeypatch.setattr(Work, "write_all", with_a_late_twin)
    vertices = delta(tmp_path / "vertices", id=range(4), features=range(4))
    run = partition(spark, tmp_path / "out", edges=edges, vertices=vertices, method="hash")
    assert_stores(tmp_path / "out", run, [0, 1, 2], [1, 2, 3])
    assert sorted(value for n in (0, 1) for value in run.part(n).feature("features")) == [
        0,
        1,
        2,
        3,
    ]
    assert not list(tmp_path.glob("out/_work/*"))
