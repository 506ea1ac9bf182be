"""`graphpipe check`, and the checks that the job makes by itself."""

import json
import re
import runpy
import sys
import time

import pytest

from graphpipe.commands import check
from graphpipe.spark import probe
from graphpipe.storage.location import Location
from tests.processes import GRAPHPIPE, ROOT, finished
from tests.runs import command, delta


def verdicts(said):
    return {found[2]: found[1] for found in re.finditer(r"^(ok|note|FAILED) +(\S+)", said, re.M)}


@pytest.fixture
def job(tmp_path):
    edges = delta(tmp_path / "edges", src=[1], dst=[2])
    return ["partition", "--edges", edges, "--output", tmp_path / "out", "--parts", 2]


@pytest.mark.short
def test_a_sound_cluster_passes_and_keeps_no_file(spark, tmp_path, capsys, monkeypatch):
    config = tmp_path / "job.yaml"
    config.write_text(json.dumps({"parts": 2, "output": f"{tmp_path}/out", "work-dir": "unused"}))
    monkeypatch.setattr(sys, "argv", ["", f"--config={config}", f"--work-dir={tmp_path}/work"])
    runpy.run_path(str(ROOT / "jobs/check.py"), run_name="__main__")  # It must not call exit.
    found = verdicts(said := capsys.readouterr().out)
    assert {found[name] for name in ("driver", "Spark", "executors", "--output", "--work-dir")} == {
        "ok"
    }
    assert "2 cores on 1 host" in said
    assert list(tmp_path.iterdir()) == [config]


def test_folders_that_cannot_serve_are_each_named(spark, tmp_path, capsys):
    (tmp_path / "file").touch()
    folders = [f"--output={tmp_path}/file/out", "--work-dir=dbfs:/mnt/work"]
    said = command(capsys, "check", *folders, f"--tables={tmp_path}/tables", status=1)
    assert [*verdicts(said).values()][-3:] == ["FAILED", "FAILED", "ok"]
    assert "Make it writable" in said
    assert "Give a path in /Volumes" in said


def test_a_folder_that_only_the_driver_sees(spark, job, capsys):
    """Each process has a working directory of its own, as each machine has a disk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(job[2].rpartition("/")[0])
        for arguments, status in (([*job, "--work-dir"], 2), (["check", "--output"], 1)):
            said = command(capsys, *arguments, "/proc/self/cwd/work", status=status)
            assert re.search("executor on .* cannot use .* the whole cluster shares", said)


def test_another_graphpipe_on_the_executors(spark, job, capsys, monkeypatch):
    monkeypatch.setattr(probe, "__version__", "9.9")
    for arguments in (job, ["check"]):
        assert "not 9.9. Install this graphpipe" in command(capsys, *arguments, status=1)


def test_executors_that_never_answer(spark, capsys, monkeypatch):
    monkeypatch.setattr(check, "PATIENCE", 2)
    monkeypatch.setattr(probe, "_probe", lambda *_: lambda _: iter([time.sleep(60)]))
    assert "None finished a task in 2 seconds" in command(capsys, "check", status=1)


def test_a_mount_that_shows_old_content(tmp_path, monkeypatch):
    real = Location.read_text
    monkeypatch.setattr(Location, "read_text", lambda self: real(self).replace("second", "first"))
    found = check._tried("", lambda: check._folder(None, Location.parse(tmp_path), True))
    assert "does not show at once" in found.text


@pytest.mark.ci
@pytest.mark.classic("launch of Spark")
def test_executors_without_numba(tmp_path):
    (tmp_path / "numba.py").write_text("raise ModuleNotFoundError(\"No module named 'numba'\")")
    launch = {
        "PYSPARK_SUBMIT_ARGS": f"--conf spark.executorEnv.PYTHONPATH={tmp_path} pyspark-shell"
    }
    (tmp_path / "cwd").mkdir()
    status, said = finished(tmp_path / "cwd/log", [*GRAPHPIPE, "check"], **launch)
    assert (status, verdicts(said)["executors"]) == (1, "FAILED"), said
    assert re.search("No module named 'numba'.* Install this graphpipe", said)
