"""Drivers in processes of their own, on one output."""

import contextlib
import sys
import threading

import pytest
from deltalake import DeltaTable

import graphpipe
from graphpipe.lifecycle.turns import one_writer
from graphpipe.storage.location import Location
from tests.processes import started, wait_for
from tests.runs import assert_whole, command, delta, table

HOLD = """import sys, time
from graphpipe.lifecycle.turns import one_writer
from graphpipe.storage.location import Location
with one_writer(Location.parse(sys.argv[1])):
    print("held", flush=True)
    time.sleep(600)"""

ROUNDS = """import sys
from graphpipe.cli import main
from graphpipe.spark.session import start_session
name, rounds, edges, output = sys.argv[1:]
spark = start_session()
spark.conf.set("spark.sql.codegen.wholeStage", False)
job = ["partition", "--edges", edges, "--output", output, "--parts", "2", "--previous", "latest"]
for turn in range(int(rounds)):
    when = f"2026-01-01T00:{turn:02}:{ord(name) % 60:02}"
    assert main([*job, "--run-id", f"{name}{turn}", "--as-of", when]) == 0"""


def test_a_driver_waits_its_turn_on_a_local_disk(tmp_path):
    entered = threading.Event()

    def enter():
        with one_writer(Location.parse(tmp_path / "out")):
            entered.set()

    with started(tmp_path / "log", [sys.executable, "-c", HOLD, tmp_path / "out"]) as holder:
        wait_for(tmp_path / "log", "held", holder)
        threading.Thread(target=enter, daemon=True).start()
        assert not entered.wait(1)
    assert entered.wait(60)


@pytest.mark.parametrize(
    "rounds", [pytest.param(2, marks=pytest.mark.ci), pytest.param(20, marks=pytest.mark.slow)]
)
def test_two_jobs_and_a_prune_lose_no_run_and_no_row(spark, tmp_path, capsys, rounds):
    output, edges = tmp_path / "out", delta(tmp_path / "edges", src=[1, 2, 3, 4], dst=[2, 1, 4, 3])
    (output / "shards").mkdir(parents=True)
    removed = []

    def prune():
        said = command(capsys, "prune", output, "--keep", 2)
        assert "Left" not in said
        removed.extend(said.removeprefix("Removed ")[:-2].split(", ") * ("Removed" in said))

    with contextlib.ExitStack() as stack:
        jobs = {
            log: stack.enter_context(
                started(log, [sys.executable, "-c", ROUNDS, log.name, rounds, edges, output])
            )
            for log in (tmp_path / "a", tmp_path / "b")
        }
        while any(job.poll() is None for job in jobs.values()):
            prune()
            threading.Event().wait(1)
        for log, job in jobs.items():
            assert job.returncode == 0, log.read_text()
    prune()

    made = [f"{name}{turn}" for turn in range(rounds) for name in "ab"]
    assert sorted(removed) == sorted(made[:-2])
    assert graphpipe.open(output).run_id == made[-1]
    history = DeltaTable(output / "tables/runs").history()
    assert sum(entry["operation"] in ("CREATE TABLE", "WRITE") for entry in history) == len(made)
    for name, rows in {"runs": 1, "parts": 2, "skew": 2, "vertices/node": 4}.items():
        assert table(output, name).run_id.value_counts().to_dict() == dict.fromkeys(made[-2:], rows)
    for run_id in made[-2:]:
        assert_whole(output, graphpipe.open(output, run_id))
    assert not list(output.glob("_*/*"))
