import dataclasses
import functools
import json
import os
import pickle
import shutil
from types import NoneType

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import in_process
from graphpipe import GraphpipeError
from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Listed, one_each, send
from graphpipe.blocks.files import WorkFiles
from graphpipe.blocks.journal import Keys
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.multilevel import label_propagation
from graphpipe.storage.location import Location
from tests import graphs
from tests.damage import damages, files_below

GOAL = Goal(4, (1000, 10_000), (True, True), 0.05, True, 600, 0)


class Mortal(Runner):
    """Keeps its data in files, and dies after some steps."""

    def __init__(self, folder, steps):
        super().__init__(WorkFiles(folder := Location.parse(folder)))
        self.steps = steps
        self.resume(Keys("k"), folder.parent / "shards", lambda: None)

    def _execute(self, task):
        self.steps -= 1
        if self.steps < 0:
            raise InterruptedError
        return super()._execute(task)


def attempt(runner):
    edges = graphs.communities(1000, 10_000)
    pack = functools.partial(in_process.pack, runner, *edges, 1000, 4, block_size=40_000)
    graph = runner.checkpoint("packed", pack, PackedGraph)
    owners = label_propagation(runner, graph, GOAL)
    return in_process.by_vertex(owners.assignment, "part").tolist(), runner.passes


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
        entries = [json.loads(entry.read_text()) for entry in folder.glob("_journal/*")]
        needed = [folder / path for entry in entries for path in entry["added"]]
        newest = max(filter(os.path.exists, needed), key=os.path.getmtime)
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


@settings(max_examples=25)
@given(st.data(), damages)
def test_a_damaged_work_file_is_rebuilt(tmp_path_factory, whole, crashed, data, damage):
    folder = shutil.copytree(crashed, tmp_path_factory.mktemp("copy") / "work")
    files = sorted(files_below(folder), key=os.path.getmtime)
    damage(files[data.draw(st.integers(0, 10**6)) % len(files)])
    assert attempt(Mortal(folder, 10**6)) == whole[0]


@given(damages, st.integers(0, 2))
def test_rows_that_are_damaged_on_their_way_are_named(tmp_path_factory, damage, receiver):
    folder = tmp_path_factory.mktemp("mail")
    sent = Runner(WorkFiles(Location.parse(folder))).post(
        send(np.arange(30) % 3, 3, Values(np.arange(30)))
    )
    assert Runner().gather(sent)[receiver].rows().value.tolist() == list(range(receiver, 30, 3))
    damage(file := next(folder.rglob("*.shuffle")))
    with pytest.raises(GraphpipeError, match=f"^{file} was"):
        [inbox.rows() for inbox in Runner().gather(sent)]


def test_an_entry_outlives_the_name_of_its_class_but_not_its_version(tmp_path, monkeypatch):
    fields = [("sizes", np.ndarray), ("by_side", dict[tuple[str, str], int])]
    old, new = (dataclasses.make_dataclass(name, fields) for name in ("Old", "New"))
    journal(tmp_path, "k").checkpoint("step", lambda: old(np.eye(2), {("a", "in"): 3}), old, None)
    kept = journal(tmp_path, "k").checkpoint("step", lambda: 1 / 0, new, None)
    assert (type(kept), kept.sizes.tolist(), kept.by_side) == (
        new,
        [[1, 0], [0, 1]],
        {("a", "in"): 3},
    )
    monkeypatch.setattr("graphpipe.blocks.journal.VERSION", 1000)
    assert not journal(tmp_path, "k").has("step")


def journal(folder, key, **by_name):
    folder = Location.parse(folder)
    return Runner(WorkFiles(folder / "work")).resume(
        Keys(key, {name: [own] for name, own in by_name.items()}), folder / "shards", lambda: None
    )


def test_work_under_another_key_is_discarded(tmp_path):
    first = journal(tmp_path, "run", staged="input")
    first.checkpoint("staged", lambda: 1, int, None)
    file = Location.parse(tmp_path / "work/frames/placed/0.parquet")
    first.checkpoint("owners", lambda: file.write_text(""), NoneType, lambda _: {})
    second = journal(tmp_path, "other run", staged="input")
    assert [second.has(name) for name in ("staged", "owners")] == [True, False]
    assert not file.exists()


def test_a_file_that_vanishes_under_a_running_job_stops_it(tmp_path):
    runner = Runner(WorkFiles(work := Location.parse(tmp_path / "work")))
    kept, file = (
        runner.resume(Keys("k"), work.parent / "shards", lambda: None),
        work / "frames/staged/0.parquet",
    )
    runner.run(lambda rows: Listed(parquet.write(file, rows)), one_each([pa.table({"id": [1]})]))
    kept.checkpoint("staged", lambda: None, NoneType, lambda _: {})
    with pytest.raises(GraphpipeError, match=r"frames/staged/0\.parquet was deleted or cut short"):
        kept.checkpoint("counted", file.remove, NoneType, lambda _: {})


def test_an_entry_cannot_call_a_function(tmp_path):
    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    (tmp_path / "work/_journal").mkdir(parents=True)
    (tmp_path / "work/_journal/0000").write_bytes(pickle.dumps(Call()))
    journal(tmp_path, "k")
    assert not (tmp_path / "called").exists()
