"""`kill -9` the driver, and repeat the command. `scripts/test -m slow` does it in every stage."""

import contextlib
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphpipe
from graphpipe.cli import main
from graphpipe.reading.verify import find_faults
from graphpipe.storage.location import Location
from tests.processes import GRAPHPIPE, flags, started, wait_for
from tests.runs import assert_whole, checksums, delta, partition, table

MOMENTS = {
    "open": lambda log, output: "open: started" in log.read_text(),
    "stage": lambda log, output: any(output.glob("_work/r/frames/staged/**/*.parquet")),
    "degrees": lambda log, output: any(output.glob("_work/r/shuffle/**/*.shuffle")),
    "ids": lambda log, output: any(output.glob("_work/r/frames/handles/*/*.parquet")),
    "coarsening": lambda log, output: "partition: coarsening" in log.read_text(),
    "refining": lambda log, output: "partition: refining" in log.read_text(),
    "messages": lambda log, output: "refining on messages" in log.read_text(),
    "shards": lambda log, output: any(output.glob("shards/r/*/edges/*/indices.npy")),
    "tables": lambda log, output: any(output.glob("tables/*/run_id=r/*.parquet")),
    "complete": lambda log, output: (output / "shards/r/manifest.json").exists(),
    "published": lambda log, output: len(list(output.glob("tables/runs/_delta_log/*.json"))) > 1,
}


@contextlib.contextmanager
def polling_reader(output):
    """Yield the ids of the runs that it sees, each of which must be whole."""
    seen, done = set(), threading.Event()

    def poll():
        while not done.wait(0.2):
            run = graphpipe.open(output)
            assert not find_faults(Location.parse(output), run.run_id)[1]
            seen.add(run.run_id)

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(poll)
        try:
            yield seen
        finally:
            done.set()
    reader.result()


@pytest.mark.parametrize(
    "moments",
    [
        pytest.param(["refining"], marks=pytest.mark.ci),
        pytest.param(MOMENTS, marks=pytest.mark.slow),
    ],
    ids=["once", "all"],
)
def test_a_killed_driver_is_resumed_to_the_same_shards(
    spark, undisturbed, tmp_path, capsys, moments
):
    (settings, expected), output, log = undisturbed, tmp_path / "out", tmp_path / "log"
    arguments = ["partition", *flags(settings), f"--output={output}"]
    partition(spark, output, edges=delta(tmp_path / "old", src=[1], dst=[2]), run_id="old")
    with polling_reader(output) as seen:
        for moment in moments:
            with started(log, [*GRAPHPIPE, *arguments]) as process:
                wait_for(log, "open: started", process)
                while True:
                    with contextlib.suppress(FileNotFoundError):  # The job deletes as it goes.
                        if MOMENTS[moment](log, output):
                            break
                    assert process.poll() is None, f"{moment}:\n{log.read_text()}"
                    time.sleep(0.02)
                if moment == "refining":
                    assert main(arguments) == 1
                    assert f"Process {process.pid} on" in capsys.readouterr().err
        assert main(arguments) == 0
    assert "coarsening" not in capsys.readouterr().err
    assert "old" in seen

    run = graphpipe.open(output)
    assert run.run_id == "r"
    assert checksums(run) == checksums(expected)
    assert run.manifest["metrics"] == expected.manifest["metrics"]
    assert sorted(table(output, "runs").run_id) == ["old", "r"]
    assert len(table(output, "vertices/node", "r")) == run.num_vertices()
    assert not [path for path in output.glob("_[!r]*/**/*") if path.is_file()]


@pytest.mark.ci
def test_sigterm_releases_the_lease_and_keeps_the_work(spark, undisturbed, tmp_path):
    (settings, _), output, log = undisturbed, tmp_path / "out", tmp_path / "log"
    with started(log, [*GRAPHPIPE, "partition", *flags(settings), f"--output={output}"]) as process:
        wait_for(log, "degrees: started", process)
        assert list(output.glob("_locks/r@*"))
        process.terminate()
        assert process.wait(120) == 143
    assert "Traceback" not in log.read_text()
    assert not list(output.glob("_locks/*"))
    assert list(output.glob("_work/r/_journal/*"))


@pytest.mark.slow
def test_a_full_disk_is_named_and_harms_nothing(spark, undisturbed, tmp_path, capsys):
    (settings, expected), disk = undisturbed, tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        old = partition(spark, disk, edges=delta(tmp_path / "old", src=[1], dst=[2]))
        arguments = ["partition", *flags(settings), f"--output={disk}"]
        assert main(arguments) == 1
        assert "Error: A disk is full" in capsys.readouterr().err
        assert graphpipe.open(disk).run_id == old.run_id
        assert_whole(disk, old)
        subprocess.run(["mount", "-o", "remount,size=500m", disk], check=True)
        assert main(arguments) == 0
        assert checksums(graphpipe.open(disk)) == checksums(expected)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
