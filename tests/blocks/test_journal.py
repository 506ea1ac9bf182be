import dataclasses
import functools
import os
import pickle
import shutil
from types import NoneType

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpipe import GraphpipeError
from graphpipe.blocks.datasets import FileDataset
from graphpipe.blocks.journal import DATASETS, Journal
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.runners import InProcessRunner, Runner, SparkRunner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.multilevel import label_propagation
from graphpipe.storage import Location
from tests import graphs
from tests.damage import damages, files_below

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
    owners = label_propagation(
        runner, runner.keep("packed", pack, PackedGraph), GOAL, lambda _: None
    )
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


@pytest.fixture(scope="module")
def crashed(tmp_path_factory, whole):
    folder = tmp_path_factory.mktemp("crashed") / "work"
    with pytest.raises(InterruptedError):
        attempt(Mortal(folder, whole[1] * 3 // 4))
    return folder


@given(st.data(), damages)
def test_a_damaged_work_file_is_rebuilt(tmp_path_factory, whole, crashed, data, damage):
    folder = shutil.copytree(crashed, tmp_path_factory.mktemp("copy") / "work")
    files = sorted(files_below(folder), key=os.path.getmtime)
    damage(files[data.draw(st.integers(0, 10**6)) % len(files)])
    assert attempt(Mortal(folder, 10**6)) == whole[0]


@given(damages, st.integers(0, 2))
def test_mail_that_is_damaged_on_its_way_is_named(tmp_path_factory, damage, receiver):
    folder = tmp_path_factory.mktemp("mail")
    mail = FileDataset(Location.parse(folder), range(1))
    mail.send(0, np.arange(30) % 3, 3, value=np.arange(30))
    assert mail.receive(receiver)["value"].tolist() == list(range(receiver, 30, 3))
    damage(folder / "0.arrow")
    with pytest.raises(GraphpipeError, match=f"^{folder}/0.arrow was"):
        [mail.receive(number) for number in range(3)]


def test_an_entry_outlives_the_name_of_its_class_but_not_its_version(tmp_path, monkeypatch):
    fields = [("sizes", np.ndarray), ("by_side", dict[tuple[str, str], int])]
    old, new = (dataclasses.make_dataclass(name, fields) for name in ("Old", "New"))
    journal(tmp_path, "k").keep("step", lambda: old(np.eye(2), {("a", "in"): 3}), old, "k")
    kept = journal(tmp_path, "k").keep("step", lambda: 1 / 0, new, "k")
    assert (type(kept), kept.sizes.tolist(), kept.by_side) == (
        new,
        [[1, 0], [0, 1]],
        {("a", "in"): 3},
    )
    monkeypatch.setattr("graphpipe.blocks.journal.VERSION", 1000)
    assert not journal(tmp_path, "k").has("step")


def journal(folder, *keys):
    return Journal(Location.parse(folder / "work"), keys, Location.parse(folder / "shards"))


def test_work_under_another_key_is_discarded(tmp_path):
    first = journal(tmp_path, "input", "run")
    first.keep("staged", lambda: 1, int, "input")
    file = Location.parse(tmp_path / "work/placed/0.parquet")
    first.keep("owners", lambda: file.write_text(""), NoneType, "run")
    second = journal(tmp_path, "input", "other run")
    assert [second.has(name) for name in ("staged", "owners")] == [True, False]
    assert not file.exists()


def test_a_file_that_vanishes_under_a_running_job_stops_it(tmp_path):
    kept, file = journal(tmp_path, "k"), Location.parse(tmp_path / "work/staged/0.parquet")
    kept.keep("staged", lambda: file.write_text("rows"), NoneType, "k")
    with pytest.raises(GraphpipeError, match=r"staged/0\.parquet was deleted or cut short"):
        kept.keep("counted", file.remove, NoneType, "k")


def test_an_entry_cannot_call_a_function(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    (tmp_path / "work/_journal").mkdir(parents=True)
    (tmp_path / "work/_journal/0000").write_bytes(pickle.dumps(Call()))
    journal(tmp_path, "k")
    assert not (tmp_path / "called").exists()
