"""Which version of a table is read, and that all of it is."""

import json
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


@pytest.mark.parametrize("when", ["with the job", "after it"])
def test_only_committed_work_files_count(spark, edges, tmp_path, monkeypatch, when):
    def as_databricks(folder):
        """Leave a file of a task that was run twice, and one of a job that never ended."""
        first = min(folder.glob("*.parquet"))
        names = [
            f"part-00000-tid-{n}-{first.name[11:47]}-{n}-1-c000.snappy.parquet" for n in (7, 8)
        ]
        for name in names:
            shutil.copy(first, folder / name)
        (folder / "_committed_7").write_text(json.dumps({"added": [], "removed": []}))
        (folder / "_started_8").touch()

    writer, write, write_all = (
        type(spark.range(0).write),
        type(spark.range(0).write).parquet,
        Work.write_all,
    )

    def parquet(self, path):
        write(self, path)
        as_databricks(tmp_path / path.removeprefix("file://"))

    def late(self, name, frames):
        written = write_all(self, name, frames)
        for frame in written:
            as_databricks(tmp_path / frame.folder.path)
        return written

    monkeypatch.setattr(
        *(writer, "parquet", parquet) if when == "with the job" else (Work, "write_all", late)
    )
    run = partition(spark, tmp_path / "out", edges=edges, method="hash")
    assert_stores(tmp_path / "out", run, [0, 1, 2], [1, 2, 3])
