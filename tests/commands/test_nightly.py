"""One output folder over several nights: statistics, increments, gates and pruning."""

import json
import shutil

import numpy as np
import pytest

import graphpipe
from graphpipe import InputError
from graphpipe.cli import main
from graphpipe.pipeline import stages
from tests import graphs
from tests.runs import assert_stores, assert_whole, delta, partition, table


def test_nights(spark, tmp_path, capsys, monkeypatch):
    output, (src, dst) = tmp_path / "out", graphs.communities(1000, 10_000)
    dst[:3000] = 7
    edges = delta(tmp_path / "edges", src=src, dst=dst)

    def command(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    def night(*options, status=0):
        usual = ["--parts", 4, "--previous", "latest", "--max-edge-change", "20%"]
        return command(
            "partition", "--edges", edges, "--output", output, *usual, *options, status=status
        )

    def statuses():
        return {r["run_id"]: r["status"] for r in json.loads(command("runs", output, "--json"))}

    # The statistics come alone, and the partition job takes over their work.
    assert "1 hot keys: '7'" in command("stats", "--edges", edges, "--output", output)
    (hot,) = table(output, "skew").query("side == 'in'").hot_keys.item()
    assert (hot["id"], hot["degree"]) == ("7", (dst == 7).sum())
    assert hot["salts"] > 1
    degrees = table(output, "degrees/node").sort_values("id")
    assert degrees.in_degree.tolist() == np.bincount(dst, minlength=1000).tolist()
    assert "degrees: kept from earlier work" in night("--run-id", "a")
    assert "already complete" in night()

    # Vertex 5 goes, and 2000 comes. Pruning beside the job leaves it and its start alone.
    src, dst = (np.where(ends == 5, 2000, ends) for ends in (src, dst))
    delta(edges, "overwrite", src=src, dst=dst)
    write_shards = stages.write_shards

    def beside_a_prune(*arguments):
        assert "Removed" in command("prune", output, "--keep", 1, "--wait-days", 0)
        return write_shards(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(stages, "write_shards", beside_a_prune)
        assert "1 were added and 1 removed" in night("--run-id", "b")
    run = graphpipe.open(output)
    assert_stores(output, run, src, dst)
    old, new = (table(output, "vertices/node", name).set_index("id") for name in "ab")
    moves = graphpipe.read_table(spark, output, "moves/node").toPandas().set_index("id")
    assert moves.previous_global_id.dropna().to_dict() == old.global_id.to_dict()
    assert moves.global_id.dropna().to_dict() == new.global_id.to_dict()
    assert run.manifest["moves"]["moved"] == (old.part - new.part).dropna().ne(0).sum() < 50
    assert "already complete" in night("--run-id", "b")  # Although `latest` is another run now.

    # Half the edges are lost.
    delta(edges, "overwrite", src=src[::2], dst=dst[::2])
    for _ in range(2):
        assert "edges fell by 50.0%, from 10,000 in the run b" in night("--run-id", "c", status=3)
    assert "--max-edge-change" in command("publish", output, "--run-id", "c", status=3)
    assert statuses() == {"a": "published", "b": "latest", "c": "refused"}
    with pytest.raises(InputError, match="no published run 'c'"):
        graphpipe.read_table(spark, output, "parts", "c")
    command("publish", output, "--run-id", "c", "--force")

    (output / "_work/crashed/_journal").mkdir(parents=True)
    (output / "_work/crashed/_journal/0000.json").touch()
    (output / "shards/notes for people").mkdir()
    assert "Removed a, crashed." in command("prune", output, "--keep", 2)
    assert statuses() == {"b": "published", "c": "latest"}
    assert {path.name for path in output.glob("tables/**/run_id=*")} == {"run_id=b", "run_id=c"}
    assert set(table(output, "vertices/node").run_id) == {"b", "c"}
    assert {path.name for path in output.glob("shards/*")} == {"b", "c", "notes for people"}
    assert_whole(output, run)
    assert "10,000" in command("runs", output)


def test_a_resumed_run_outlives_its_input_but_not_its_copy_of_it(spark, tmp_path, monkeypatch):
    output, work = tmp_path / "out", tmp_path / "work"
    edges = delta(tmp_path / "edges", src=[1, 2, 3, 4], dst=[2, 1, 4, 3])
    settings = {"edges": edges, "run_id": "r", "work_dir": work, "no_publish": True}

    def crash_in(stage):
        with monkeypatch.context() as patch:
            patch.setattr(stages, stage, lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                partition(spark, output, **settings)

    crash_in("count_degrees")
    shutil.rmtree(edges)
    shutil.copytree(work, tmp_path / "saved")
    next(work.glob("*/frames/staged/**/*.parquet")).write_bytes(b"PAR1")
    for _ in range(2):
        with pytest.raises(InputError, match="began on version 0 of"):
            partition(spark, output, **settings)

    shutil.copytree(tmp_path / "saved", work, dirs_exist_ok=True)
    crash_in("encode")
    assert not list(work.glob("*/frames/staged/**/*.parquet"))  # The counts have the edges by now.
    assert_stores(output, partition(spark, output, **settings), [1, 2, 3, 4], [2, 1, 4, 3])
    assert not list(work.iterdir())
