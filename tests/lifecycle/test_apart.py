"""`--tables` keeps an output's tables in a folder of their own."""

import shutil

import pytest

import graphpipe
from graphpipe import InputError
from graphpipe.lifecycle.apart import claim_tables
from graphpipe.reading.published import published_runs
from graphpipe.storage.location import Location
from tests.runs import command, delta, partition, read_delta


@pytest.fixture
def claim(tmp_path):
    def folder(output, tables=None):
        found = claim_tables(Location.parse(tmp_path / output), tables and str(tmp_path / tables))
        return found.path.removeprefix(f"{tmp_path}/")

    return folder


def test_the_output_remembers_them_for_every_command(spark, tmp_path, capsys):
    output, tables = tmp_path / "out", tmp_path / "lake/graph"
    edges = delta(tmp_path / "edges", src=[1, 2, 3, 4], dst=[2, 1, 4, 3])
    partition(spark, output, edges=edges, tables=tables, run_id="a")
    job = ["partition", "--edges", edges, "--output", output, "--parts", 2]
    assert "already complete" in command(capsys, *job, "--run-id=a")
    assert f"tables      {tables}" in command(capsys, *job, "--run-id=b", "--previous=latest")
    assert graphpipe.open(output).manifest["previous"]["run_id"] == "a"
    assert graphpipe.read_table(spark, output, "vertices/node").count() == 4
    assert command(capsys, "prune", output, "--keep", 1) == "Removed a.\n"
    assert read_delta(tables / "vertices/node")["run_id"].to_pylist() == ["b"] * 4
    assert not (output / "tables").exists()

    copy = shutil.copytree(output, tmp_path / "copy")
    assert "is a copy of" in command(capsys, "prune", copy, "--run-id=b", "--force", status=2)
    assert "latest" in command(capsys, "runs", output)


def test_the_usual_place_needs_no_link(claim, tmp_path):
    assert claim("out") == claim("out", "out/tables") == "out/tables"
    assert not list(tmp_path.iterdir())


def test_two_outputs_cannot_share_a_folder(claim, tmp_path):
    assert claim("a", "tables") == claim("a") == "tables"
    with pytest.raises(InputError, match=r"holds the tables of .*/a\."):
        claim("b", "tables")
    (tmp_path / "theirs/runs").mkdir(parents=True)
    with pytest.raises(InputError, match="holds other tables"):
        claim("b", "theirs")
    for inside in ("b", "b/shards/r"):
        with pytest.raises(InputError, match="where the output's files go"):
            claim("b", inside)


def test_tables_that_exist_are_not_left_behind(claim, released, tmp_path):
    with pytest.raises(InputError, match=r"are in .*/output/tables"):
        claim("output", "elsewhere")
    claim("a", "first")
    assert claim("a", "second") == "second"  # It had no table yet.
    (tmp_path / "second/runs").mkdir()
    with pytest.raises(InputError, match=r"are in .*/second"):
        claim("a", "first")


def test_either_folder_may_move(claim, tmp_path):
    claim("a", "tables")
    (tmp_path / "a").rename(tmp_path / "b")
    assert claim("b") == "tables"
    (tmp_path / "tables").rename(tmp_path / "moved")
    for lost in (lambda: claim("b"), lambda: published_runs(Location.parse(tmp_path / "b"))):
        with pytest.raises(InputError, match="no longer in"):
            lost()
    assert claim("b", "moved") == claim("b") == "moved"


def test_a_copy_takes_a_copy_of_the_tables(claim, tmp_path):
    claim("a", "tables")
    for name in ("a", "tables"):
        shutil.copytree(tmp_path / name, tmp_path / f"{name}-copy")
    assert claim("a-copy", "tables-copy") == claim("a-copy") == "tables-copy"
    assert claim("a") == "tables"
