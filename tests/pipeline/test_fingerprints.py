"""Inputs that differ never share a fingerprint, and a run has rows of its own input alone."""

import contextlib
import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from graphpipe.pipeline import stages
from graphpipe.pipeline.opening import open_run
from graphpipe.settings.config import load_settings
from graphpipe.spark.session import borrowed
from tests.runs import assert_stores, command, delta, partition, table
from tests.runs import settings as spark_settings


def fingerprint(spark, output, **settings):
    with borrowed(spark), contextlib.ExitStack() as stack:
        chosen = load_settings({"output": output, "parts": 1} | settings)
        return open_run(spark, stack, chosen).fingerprints["fingerprint"]


def test_dataframes_that_sparks_hash_confuses(spark, tmp_path):
    features = ["array(null, 8)", "array(8, null)", "array(8)", "array(8S)", "0D", "double('-0.0')"]
    frames = [spark.sql(f"SELECT 1 src, 2 dst, {feature} f") for feature in features]
    found = {fingerprint(spark, tmp_path, edges=frame, edge_features="f") for frame in frames}
    assert len(found) == len(frames)


def test_copies_of_a_table_that_have_diverged(spark, tmp_path):
    edges = delta(tmp_path / "a", src=[1], dst=[2])
    copy = shutil.copytree(edges, tmp_path / "b")
    assert fingerprint(spark, tmp_path, edges=edges) == fingerprint(spark, tmp_path, edges=copy)
    delta(edges, "append", src=[3], dst=[4])
    delta(copy, "append", src=[5], dst=[6])
    assert fingerprint(spark, tmp_path, edges=edges) != fingerprint(spark, tmp_path, edges=copy)


def test_a_filter_on_the_clock_is_known_by_the_time_that_it_reads(spark, tmp_path):
    edges = delta(tmp_path / "edges", src=range(500), dst=range(500))

    def twice(where):
        return {fingerprint(spark, tmp_path, edges=edges, where=where) for _ in range(2)}

    assert len(twice("xxhash64(src, current_timestamp()) > 0")) == 2
    assert len(twice("current_date() > date '2020-01-01'")) == 1


def test_the_clock_is_written_into_a_filter_and_the_zone_beside_it(spark):
    from graphpipe.stages.inputs.filters import Clock, Filter

    columns = {"day": "date", "note": "string", "seen": "timestamp", "current_timestamp": "int"}
    with spark_settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        clock, today = Clock(spark), datetime.now(ZoneInfo("Asia/Tokyo")).date()
        assert clock.pinned("day > Current_Date - 9 OR note = 'curdate()'", columns) == Filter(
            f"day > DATE'{today}' - 9 OR note = 'curdate()'"
        )
        assert clock.pinned("seen > '2026-01-01'", columns).time_zone == "Asia/Tokyo"
        assert clock.pinned("current_timestamp > 1", columns).where == "current_timestamp > 1"
        assert "timestamp_micros(" in clock.pinned("seen > now() - interval 1 day", columns).where
        assert clock.pinned("seen > now() AND rand() < 0.5", columns) is None


@pytest.mark.parametrize(
    ("condition", "deterministic"),
    [
        ("`day` >= '2026-01-01' AND NOT (src IN (1, 2.5) OR upper(note) LIKE 'A(%')", True),
        ("day >= current_date - 30", False),
        ("day >= date 'Yesterday'", False),
        ("rand() < 0.5", False),
        ("src IN (SELECT id FROM allowed)", False),
        ("note(src) > 0", False),
        ("seen >= timestamp'2026-01-01' - INTERVAL 3 days", True),
        ("src > days", False),
        ("src > unix_timestamp()", False),
        ("note = 'a\\'' OR rand() < 0.5 OR note = '\\''", False),
    ],
)
def test_which_filters_need_no_hash(condition, deterministic):
    from graphpipe.stages.inputs.filters import is_deterministic

    columns = {"src": "bigint", "day": "date", "note": "string", "seen": "timestamp"}
    assert is_deterministic(condition, columns) == deterministic


def test_an_unfinished_run_keeps_the_rows_that_it_has_staged(spark, tmp_path, monkeypatch):
    def allow(*ids):
        spark.sql(f"CREATE OR REPLACE TEMP VIEW allowed AS SELECT explode(array{ids}) id")

    def crash(step):
        with monkeypatch.context() as patch:
            patch.setattr(stages, step, lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                partition(spark, tmp_path, run_id="r", **settings)

    edges = delta(tmp_path / "edges", src=[1, 2, 3, 4], dst=[2, 3, 4, 1])
    settings = {"edges": edges, "where": "src IN (SELECT id FROM allowed)", "no_publish": True}
    allow(1, 2)
    crash("stage_inputs")
    allow(2, 3)
    crash("count_degrees")
    allow(3, 4)
    run = partition(spark, tmp_path, run_id="r", **settings)
    assert_stores(tmp_path, run, [2, 3], [3, 4])
    assert fingerprint(spark, tmp_path, parts=2, **settings) != run.manifest["fingerprint"]
    allow(2, 3)
    assert fingerprint(spark, tmp_path, parts=2, **settings) == run.manifest["fingerprint"]


def test_a_run_keeps_no_rows_from_statistics_of_other_input(spark, tmp_path, capsys):
    output, broken = tmp_path / "out", delta(tmp_path / "broken", src=[1, None], dst=[9, 2])
    options = ["--output", output, "--run-id", "r", "--null-endpoints", "drop"]
    command(capsys, "stats", "--edges", broken, *options)
    assert len(table(output, "dropped_edges")) == 1
    mended = delta(tmp_path / "repaired", src=[1, 3], dst=[2, 2])
    command(capsys, "partition", "--edges", mended, "--parts", 2, "--no-publish", *options)
    assert not len(table(output, "dropped_edges"))
    assert table(output, "degrees/node").set_index("id").in_degree.to_dict() == {1: 0, 2: 2, 3: 0}
