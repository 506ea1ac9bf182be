"""Work that is damaged, cut off from its store, or left by another release."""

import errno
import random
import shutil

import pytest

import graphpipe
from graphpipe import GraphpipeError
from graphpipe.pipeline import stages
from graphpipe.storage.location import Location
from tests import damage, graphs
from tests.releases.record import SETTINGS
from tests.runs import assert_stores, assert_whole, checksums, command, delta, partition


@pytest.fixture(scope="module")
def crashed(spark, tmp_path_factory):
    """Give settings, an output whose job died before its tables, and the shards it should have."""
    folder, (src, dst) = tmp_path_factory.mktemp("crashed"), graphs.communities(300, 3000)
    vertices = delta(folder / "vertices", id=range(300), features=range(300))
    settings = {"edges": delta(folder / "edges", src=src, dst=dst), "vertices": vertices}
    settings |= {"run_id": "r", "no_publish": True}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "write_tables", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            partition(spark, folder / "out", **settings)
    whole = partition(spark, shutil.copytree(folder / "out", folder / "whole"), **settings)
    assert_stores(folder / "whole", whole, src, dst)
    return settings, folder / "out", checksums(whole)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 30))]
)
def test_any_damaged_file_is_rebuilt(spark, crashed, tmp_path, seed):
    (settings, source, expected), draws = crashed, random.Random(seed)
    output = shutil.copytree(source, tmp_path / "out")
    files = damage.files_below(output / ["_work", "shards", "_work", "."][seed % 4])
    draws.choice(damage.KINDS)(draws.getrandbits(30), draws.choice(files))
    run = partition(spark, output, **settings)
    assert checksums(run) == expected
    assert_whole(output, run)


@pytest.mark.parametrize(
    ("step", "pattern"),
    [("count_degrees", "frames/staged/0/*.parquet"), ("encode", "frames/degrees/*/0.parquet")],
)
def test_a_bit_that_flips_under_a_running_job_is_named(
    spark, crashed, tmp_path, monkeypatch, step, pattern
):
    (settings, _, expected), flipped, real = crashed, [], getattr(stages, step)

    def after_a_flip(*arguments):
        flipped.append(next(tmp_path.glob(f"_work/r/{pattern}")))
        damage.flip(8 * 300, flipped[0])
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(stages, step, after_a_flip)
        with pytest.raises(GraphpipeError, match="was changed") as caught:
            partition(spark, tmp_path, **settings)
    assert str(caught.value).startswith(str(flipped[0]))
    assert caught.value.exit_status == 1
    if step == "encode":
        assert checksums(partition(spark, tmp_path, **settings)) == expected


def test_an_outage_costs_neither_work_nor_pinned_versions(
    spark, crashed, tmp_path, capsys, monkeypatch
):
    settings, source, _ = crashed
    output = shutil.copytree(source, tmp_path / "out")
    job = ["partition", "--edges", settings["edges"], "--vertices", settings["vertices"]]
    job += ["--output", output, "--parts", 2, "--run-id", "r"]
    before, write_text = damage.files_below(output), Location.write_text

    def failing(self, *arguments, **options):
        if self.name.endswith(".tmp"):
            raise OSError(errno.EIO, "Input/output error")
        write_text(self, *arguments, **options)

    monkeypatch.setattr(Location, "write_text", failing)
    assert "Input/output error" in command(capsys, *job, status=1)
    assert damage.files_below(output) == before


def test_a_run_that_crashed_under_a_release_starts_afresh(spark, released):
    run = graphpipe.partition(spark, quiet=True, run_id="crashed", **SETTINGS)
    assert run.manifest["metrics"]["edges"] == 360
    assert_whole(released, run)
