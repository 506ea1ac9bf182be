"""Versions, fingerprints and publishing."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphpipe
from graphpipe import InputError
from graphpipe.cli import main
from graphpipe.lifecycle.delta import replace_rows
from graphpipe.pipeline import stages
from graphpipe.spark.engine import is_connect
from graphpipe.storage.location import Location
from tests.runs import assert_stores, assert_whole, delta, partition, table

SRC, DST = [1, 2, 3, 4], [2, 1, 4, 3]


def test_the_life_of_an_output_folder(spark, tmp_path, capsys):
    output, edges = tmp_path / "out", delta(tmp_path / "edges", src=SRC, dst=DST)
    arguments = ["partition", "--edges", edges, "--output", str(output), "--parts", "2"]
    first = partition(spark, output, edges=edges, run_id="007", as_of="2026-02-01")
    backfill = partition(
        spark, output, edges=edges, run_id="7", as_of="2026-01-01", no_publish=True
    )
    assert first.manifest["fingerprint"] == backfill.manifest["fingerprint"]
    assert table(output, "runs").run_id.tolist() == ["007"]

    assert main(["publish", str(output), "--run-id", "7"]) == 0
    assert graphpipe.open(output).run_id == "007"
    assert sorted(table(output, "runs").run_id) == ["007", "7"]
    assert table(output, "vertices/node").run_id.value_counts().to_dict() == {"007": 4, "7": 4}

    files = {path: path.stat().st_mtime_ns for path in output.rglob("*") if path.is_file()}
    capsys.readouterr()
    assert main([*arguments, "--run-id", "7"]) == 0
    assert "already complete" in (said := capsys.readouterr().out)
    assert "LATEST is 007" in said
    assert main([*arguments, "--run-id", "7", "--seed", "1"]) == 2
    with pytest.raises(InputError, match="has int64 ids in"):
        partition(spark, output, edges=delta(tmp_path / "text", src=["a"], dst=["b"]))
    shutil.rmtree(edges)
    delta(edges, src=SRC, dst=DST)
    with pytest.raises(InputError, match="other settings or input"):
        partition(spark, output, edges=edges, run_id="7")
    assert files == {path: path.stat().st_mtime_ns for path in output.rglob("*") if path.is_file()}


def test_a_repeat_keeps_the_first_attempts_version_and_time(spark, tmp_path, monkeypatch):
    output, edges = tmp_path / "out", delta(tmp_path / "edges", src=SRC, dst=DST)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "write_tables", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            partition(spark, output, edges=edges, run_id="r", as_of="2026-01-01")
    assert not (output / "shards/r/manifest.json").exists()
    delta(edges, "append", src=[8], dst=[9])
    run = partition(spark, output, edges=edges, run_id="r", as_of="2026-05-05")
    assert_stores(output, run, SRC, DST)
    assert run.manifest["as_of"].startswith("2026-01-01")

    (output / "LATEST").unlink()
    assert main(["publish", str(output), "--run-id", "r"]) == 0
    assert (output / "LATEST").read_text().strip() == "r"
    assert len(table(output, "runs")) == 1


@pytest.mark.short
def test_one_version_of_a_catalog_table_is_read_throughout(spark, tmp_path, monkeypatch):
    spark.sql("""CREATE TABLE links (a LONG, dst LONG) USING delta TBLPROPERTIES
        (delta.enableDeletionVectors = true, delta.columnMapping.mode = 'name')""")
    spark.sql("INSERT INTO links SELECT /*+ COALESCE(1) */ * FROM VALUES (1, 2), (2, 1), (5, 6)")
    spark.sql("DELETE FROM links WHERE a = 5")
    spark.sql("ALTER TABLE links RENAME COLUMN a TO src")
    stage = stages.stage_inputs

    def after_a_commit(*arguments):
        spark.sql("INSERT INTO links VALUES (7, 8)")
        return stage(*arguments)

    monkeypatch.setattr(stages, "stage_inputs", after_a_commit)
    run = partition(spark, tmp_path, edges="links", no_publish=True)
    spark.sql("DROP TABLE links")
    assert_stores(tmp_path, run, [1, 2], [2, 1])
    assert run.manifest["inputs"]["edges/node__to__node"]["version"] == 3


def test_dataframes_are_known_by_their_rows_and_the_session_is_left_alone(spark, tmp_path):
    edges = spark.createDataFrame(zip(SRC, DST, strict=True), "src long, dst long").cache()
    edges.count()

    def state():
        cached = None if is_connect(spark) else set(spark._jsc.getPersistentRDDs())
        return dict(spark.sql("SET").collect()), cached, edges.storageLevel

    before = state()
    first = partition(spark, tmp_path, edges=edges)
    again = partition(spark, tmp_path, edges=edges.orderBy("dst").repartition(3))
    assert first.manifest == again.manifest
    with pytest.raises(InputError, match="other settings or input"):
        partition(spark, tmp_path, edges=edges.limit(3), run_id=first.run_id)
    assert state() == before
    assert_whole(tmp_path, first)
    assert not list((tmp_path / "_work").iterdir())
    edges.unpersist()


def test_writers_that_share_a_table_all_land(spark, tmp_path):
    output, rows = Location.parse(tmp_path), spark.range(1)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: replace_rows(output, "runs", name, rows), "abc"))
    assert sorted(table(tmp_path, "runs").run_id) == ["a", "b", "c"]
