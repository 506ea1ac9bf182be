"""Only what graphpipe made is deleted, and only when that is asked for."""

import os
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import graphpipe
from graphpipe.lifecycle import runs
from graphpipe.pipeline import stages
from graphpipe.settings import models
from tests.damage import files_below
from tests.runs import assert_whole, command, delta, partition, table

THEIRS = [
    "shards/notes.txt",
    "shards/mine/part-00000/nodes/node/label.npy",
    "shards/first/notes.txt",
    "shards/first/part-00000/nodes/node/features/embedding.npy",
    "shards/crashed/part-00001/model.pt",
    "_work/mine/frames/staged/0.parquet",
    "_work/notes.txt",
    "_work/crashed/notes.txt",
    "_work/crashed/frames/staged/edges/notes.txt",
    "_work/_scratch-mine/0.arrow",
    "_attempts/mine.json",
    "_locks/mine",
    "tables/parts/run_id=first/notes.txt",
]


def plant(*files):
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")


def test_prune_names_and_leaves_what_is_not_ours(spark, released, capsys):
    for old in list(released.glob("_work/crashed/[!_]*")):
        shutil.rmtree(old)
    plant(released / "_work/crashed/frames/staged/0.parquet")  # As a job leaves one now.
    plant(*(released / path for path in THEIRS))
    (released / "shards/empty").mkdir()
    (released / "shards/first/link").symlink_to(released / "shards/mine")
    copies = {"shards/first": "shards/backup", "tables/parts": "tables/scores"}
    copies["tables/vertices/node"] = "tables/vertices/backup"
    for source, name in copies.items():
        shutil.copytree(released / source, released / name, symlinks=True)
    kept = {
        path: path.read_bytes() for name in copies.values() for path in files_below(released / name)
    }
    kept |= {released / path: b"mine" for path in THEIRS}

    said = command(capsys, "prune", released, "--keep", 1)
    assert "Removed crashed.\n" in said
    assert "latest run" in command(capsys, "prune", released, "--run-id", "first", status=2)
    said += command(capsys, "prune", released, "--run-id", "first", "--force")
    for name in ("mine", "notes.txt", "backup", "first"):
        assert "has no run" in command(capsys, "prune", released, "--run-id", name, status=2)
    assert {path: path.read_bytes() for path in kept} == kept
    named = [Path(line[5:].partition(": ")[0]) for line in said.splitlines() if line[:4] == "Left"]
    for path in [*THEIRS, "shards/empty", "shards/backup", "shards/first/link"]:
        assert any((released / path).is_relative_to(entry) for entry in named), path
    rest = [path for path in files_below(released) if path not in kept]
    assert all("_delta_log" in path.parts or "runs" in path.parts for path in rest)
    assert not len(table(released, "runs"))


@pytest.mark.parametrize("shared", [False, True], ids=["in the output", "in --work-dir"])
def test_a_job_leaves_what_is_not_its_own(spark, tmp_path, capsys, monkeypatch, shared):
    output, edges = tmp_path / "out", delta(tmp_path / "edges", src=[1, 2], dst=[2, 1])
    job = ["partition", "--edges", edges, "--output", output, "--parts", 2, "--run-id", "mine"]
    job += [
        "--no-publish",
        "--work-dir",
        (work := tmp_path / "work" if shared else output / "_work"),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(stages, "count_degrees", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            command(capsys, *job)
    (own,) = work.iterdir()
    theirs = [work / "notes.txt", own / "notes.txt", own / "frames/degrees/node/notes.txt"]
    plant(*theirs, output / "shards/mine/notes.txt")
    if shared:
        said = command(capsys, "prune", output, "--keep", 1)
    else:
        said = command(capsys, *job)
        assert_whole(output, graphpipe.open(output, "mine"))
    assert f"Left {own}/notes.txt" in said
    assert files_below(work) == sorted(theirs)
    assert (output / "shards/mine/notes.txt").exists()


@pytest.mark.ci
def test_a_run_that_an_older_release_put_in_the_future_can_be_taken_back(
    spark, released, capsys, monkeypatch
):
    output = released.rename(released.with_name("a%41"))
    job = ["--edges", "lake/edges", "--vertices", "lake/vertices", "--output", output]
    job += ["--edge-features", "weight", "--run-id", "slip", "--as-of", "2962-01-01"]
    monkeypatch.setattr(models, "MOST_AHEAD", timedelta(10**6))
    assert "no good run could follow" in command(capsys, "partition", *job, "--parts", 2, status=2)
    with monkeypatch.context() as patch:
        patch.setattr(runs, "MOST_AHEAD", timedelta(10**6))
        command(capsys, "publish", output, "--run-id", "slip")
    said = command(capsys, "partition", *job[:-4], "--parts", 2, "--no-publish", "--run-id", "r")
    assert f"graphpipe prune {output} --run-id slip --force" in said
    assert command(capsys, "prune", output, "--keep", 1).endswith("Removed crashed.\n")
    assert "2962-01-01" in command(capsys, "runs", output)
    assert "is whole" in command(capsys, "verify", output)
    assert "leave first as LATEST" in command(capsys, "prune", output, "--run-id", "slip", status=2)
    assert "LATEST is first" in command(capsys, "prune", output, "--run-id", "slip", "--force")
    assert graphpipe.open(output).run_id == "first"
    assert not list(output.rglob("*slip*"))
    assert sorted(path.name for path in output.parent.iterdir()) == ["a%41", "lake"]


def test_what_is_published_is_durable_before_anything_points_at_it(spark, tmp_path, monkeypatch):
    output, synced = tmp_path / "out", {}
    pointers = [output / "shards/r/manifest.json", output / "tables/runs", output / "LATEST"]

    def fsync(descriptor):
        synced.setdefault(os.fstat(descriptor).st_ino, sum(path.exists() for path in pointers))

    def step(file):
        return synced.get(file.stat().st_ino)

    edges = delta(tmp_path / "edges", src=[1, 2], dst=[2, 1])
    monkeypatch.setattr(os, "fsync", fsync)
    partition(spark, output, edges=edges, run_id="r")
    of_runs = files_below(output / "tables/runs")
    assert {step(file) for file in files_below(output / "tables") if file not in of_runs} == {0}
    assert step(pointers[0]) == 0  # While it is a draft.
    assert {step(file) for file in [*of_runs, output / "LATEST"]} <= {0, 1, 2}
