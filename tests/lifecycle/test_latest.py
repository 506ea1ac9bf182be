"""`LATEST` only moves to a good run."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import graphpipe
from graphpipe import GateError, InputError
from graphpipe.settings.config import load_settings
from tests.runs import command, delta, partition, table


def ring(folder, count):
    ids = np.arange(count)
    return delta(folder, "overwrite", src=ids, dst=(ids + 1) % 20)


@pytest.mark.ci
def test_a_type_that_falls_by_over_a_quarter_is_refused(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def night(count, where="true", **more):
        ring(tmp_path / "small", count)
        edges = [{"type": ["a", "large", "a"], "table": large}]
        edges += [
            {"type": ["b", "small", "b"], "table": more.pop("table", "./small"), "where": where}
        ]
        return partition(spark, "out", edges=edges, method="hash", **more).run_id

    large = ring(tmp_path / "large", 400)
    night(40)
    good = night(30)
    with pytest.raises(GateError, match=r"edges of b__small__b fell by 100.0%, from 30 .* to 0"):
        night(30, "false", table=tmp_path / "small")
    with pytest.raises(GateError, match=r"vertices of b fell by 26.7%, from 30 .* to 22"):
        night(22, run_id="bad")
    (tmp_path / "out/_attempts/bad.json").unlink()
    assert "default limit" in command(capsys, "publish", "out", "--run-id", "bad", status=3)
    assert graphpipe.open("out").run_id == good
    assert night(22, max_edge_change="5%") == graphpipe.open("out").run_id
    assert night(10, seed=1) == graphpipe.open("out").run_id  # That is another job.


@pytest.mark.parametrize("name", ["as_of", "read_at"])
def test_a_time_over_a_day_ahead_is_refused_at_the_start(name):
    usual, now = {"edges": "e", "output": "o", "parts": 2}, datetime.now(UTC)
    assert getattr(load_settings(usual | {name: now + timedelta(hours=23)}), name) > now
    with pytest.raises(InputError, match="over a day in the future"):
        load_settings(usual | {name: now + timedelta(hours=25)})


@pytest.mark.parametrize("order", [("new", "refresh"), ("refresh", "new")])
def test_a_refresh_of_a_superseded_cut_is_never_latest(spark, tmp_path, capsys, order):
    output, vertices = tmp_path / "out", delta(tmp_path / "v", id=range(30), label=[0] * 30)
    job = {"vertices": vertices, "method": "hash"}
    partition(spark, output, edges=ring(tmp_path / "e", 25), run_id="old", **job)
    partition(spark, output, edges=ring(tmp_path / "e", 30), run_id="new", no_publish=True, **job)
    command(capsys, "refresh", output, "--from=latest", "--run-id=refresh", "--no-publish")
    for run_id in order:
        command(capsys, "publish", output, "--run-id", run_id)
    assert graphpipe.open(output).run_id == "new"
    assert table(output, "runs").sort_values("as_of").run_id.tolist() == ["old", "refresh", "new"]
    command(capsys, "refresh", output, "--from=latest", "--run-id=good")
    assert "but LATEST is good" in command(capsys, "refresh", output, "--from=refresh")
