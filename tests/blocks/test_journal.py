import functools
import os
import pickle

import numpy as np
import pytest

from graphpipe import GraphpipeError
from graphpipe.blocks.journal import DATASETS, Journal
from graphpipe.blocks.runners import InProcessRunner, Runner, SparkRunner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.multilevel import label_propagation
from graphpipe.storage import Location
from tests import graphs

GOAL = Goal(4, (3000, 30_000), (True, True), 0.05, True, 600, 0)


class Mortal(SparkRunner):
    """Keeps files as on Spark, runs steps in this process, and dies after some."""

    total = Runner.total

    def __init__(self, folder, steps):
        folder = Location.parse(folder)
        self.journal, self.steps = Journal(folder, ["k"], folder.parent / "shards"), steps
        super().__init__(None, folder / DATASETS, functools.partial(self.journal.keep, key="k"))

    def run(self, step, blocks, *arguments):
        self.steps -= 1
        if self.steps < 0:
            raise InterruptedError
        return InProcessRunner().run(step, blocks, *arguments)


def attempt(runner):
    pack = functools.partial(graphs.pack, runner, *graphs.communities(), 3000, 4, block_size=40_000)
    owners = label_propagation(runner, runner.keep("packed", pack), GOAL, lambda _: None)
    return graphs.by_vertex(owners.assignment, "part").tolist(), runner.passes


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Give an undisturbed attempt's result and its steps."""
    runner = Mortal(tmp_path_factory.mktemp("whole") / "work", 10**6)
    return attempt(runner), 10**6 - runner.steps


@pytest.mark.parametrize("damage", [None, "deleted", "cut short", "entry cut short"])
def test_a_crash_at_any_level_ends_in_the_same_owners(tmp_path, whole, damage):
    expected, steps = whole
    for crash in [steps // 2] if damage else np.linspace(3, steps - 1, 4).astype(int):
        folder = tmp_path / str(crash)
        with pytest.raises(InterruptedError):
            attempt(Mortal(folder, crash))
        newest = max(folder.glob(f"{DATASETS}/*/_kept"), key=os.path.getmtime).with_name("0.arrow")
        if damage == "deleted":
            newest.unlink()
        elif damage:
            os.truncate(newest if damage == "cut short" else max(folder.glob("_journal/*")), 20)
        again = Mortal(folder, 10**6)
        assert attempt(again) == expected
        assert damage or 10**6 - again.steps < steps


def journal(folder, *keys):
    return Journal(Location.parse(folder / "work"), keys, Location.parse(folder / "shards"))


def test_work_under_another_key_is_discarded(tmp_path):
    first = journal(tmp_path, "input", "run")
    first.keep("staged", lambda: 1, "input")
    first.keep("owners", lambda: Location.parse(tmp_path / "work/owners/0").write_text(""), "run")
    second = journal(tmp_path, "input", "other run")
    assert [second.has(name) for name in ("staged", "owners")] == [True, False]
    assert not (tmp_path / "work/owners").exists()


def test_a_file_that_vanishes_under_a_running_job_stops_it(tmp_path):
    kept, file = journal(tmp_path, "k"), Location.parse(tmp_path / "work/staged/0")
    kept.keep("staged", lambda: file.write_text("rows"), "k")
    with pytest.raises(GraphpipeError, match="staged/0 was deleted or cut short"):
        kept.keep("counted", file.remove, "k")


def test_an_entry_cannot_call_a_function(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    (tmp_path / "work/_journal").mkdir(parents=True)
    (tmp_path / "work/_journal/0000").write_bytes(pickle.dumps(Call()))
    journal(tmp_path, "k")
    assert not (tmp_path / "called").exists()
