"""Nothing that a reader holds is pruned."""

import gc
import os
import pickle
import shutil
import signal
import threading
import time

import pytest

import graphpipe
from graphpipe.format.lease import Lease
from graphpipe.lifecycle.retention import reader_of
from graphpipe.storage.checksummed import with_checksum
from graphpipe.storage.location import Location
from graphpipe.training import NeighborLoader
from tests import graphs
from tests.processes import python, started, wait_for
from tests.runs import command, unpack_release
from tests.shard_files import write_run


@pytest.fixture
def output(tmp_path):
    return write_run(tmp_path / "out", *graphs.ring(10), 10, 2)


def is_held(output):
    gc.collect()
    return bool(reader_of(Location.parse(output), "r", time.time()))


@pytest.mark.parametrize(
    "keep",
    [
        lambda run: run,
        lambda run: run.part(0),
        lambda run: NeighborLoader(run, [1]),
        lambda run: pickle.loads(pickle.dumps(run)),
    ],
)
def test_a_mark_lasts_as_long_as_anything_of_the_run(output, keep):
    kept = keep(graphpipe.open(output))
    assert is_held(output)
    assert not is_held(shutil.copytree(output, output.with_name("copy")))
    del kept
    assert not is_held(output)
    assert not list(output.glob("_readers/*"))


def test_a_reader_on_another_machine_counts_until_it_is_long_silent(output):
    holder = {"machine": ["far", 0], "pid": 1, "started": 0, "brief": False}
    Location.parse(file := output / f"_readers/r@{'0' * 32}").write_json(with_checksum(holder))
    assert is_held(output)
    os.utime(file, (time.time() - 4000,) * 2)
    assert not is_held(output)


def test_a_reader_that_cannot_write_still_reads(output):
    (output / "_readers").touch()
    assert graphpipe.open(output).degree_tensor.sum() == len(graphs.ring(10)[0])


def test_a_reader_waits_for_a_prune_that_came_first(output):
    def finish():
        (output / "shards/r/manifest.json").unlink()
        lease.__exit__()

    lease = Lease(Location.parse(output), "r", brief=True).__enter__()
    threading.Timer(0.3, finish).start()
    with pytest.raises(graphpipe.InputError, match="no complete run 'r'"):
        graphpipe.open(output)


READER = """import graphpipe, sys, time
run = graphpipe.open(sys.argv[1], "cut")
print("open", flush=True)
time.sleep(600)"""


@pytest.mark.parametrize("end", ["killed", "forced"])
def test_prune_spares_a_run_while_its_reader_lives(spark, tmp_path, capsys, end):
    output = unpack_release("0.2.0", tmp_path).with_name("events")
    with started(tmp_path / "log", python(READER, output)) as reader:
        wait_for(tmp_path / "log", "open", reader)
        said = command(capsys, "prune", output, "--keep", 1)
        assert f"Kept cut, which is open in process {reader.pid}" in said
        assert "--force" in command(capsys, "prune", output, "--run-id", "cut", status=2)
        graphpipe.open(output, "cut", verify=True)
        if end == "killed":
            reader.send_signal(signal.SIGKILL)
            reader.wait()
        forced = ["--force"] * (end == "forced")
        assert "Removed cut" in command(capsys, "prune", output, "--keep", 1, *forced)
    assert not list(output.rglob("*cut*"))
