"""What the exchange costs in files and reads, and that packing loses nothing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from graphpipe.blocks.exchange import HERE, Kept, Listed, Summed, one_each, send
from graphpipe.blocks.files import WorkFiles
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner
from graphpipe.blocks.shuffle import files as shuffle_files
from graphpipe.blocks.shuffle import merging
from graphpipe.blocks.shuffle.packing import SLACK, pack, unpack
from graphpipe.spark import engine
from graphpipe.spark import runner as on_spark
from graphpipe.spark.work import Work
from graphpipe.storage.location import Location
from tests.runs import results_in


class InTasks(Runner):
    def __init__(self, folder, tasks):
        super().__init__(WorkFiles(Location.parse(folder)))
        self.tasks = tasks

    def _execute(self, task):
        shares = np.array_split(np.arange(task.blocks), min(self.tasks, task.blocks))
        first, *others = (task(range(own[0], own[-1] + 1)) for own in shares)
        return sum(others, first)


def all_to_all(runner, blocks):
    """Send every block a number from every block, and check what arrives."""

    def ask(block, _):
        to = np.arange(blocks)[::-1]
        return send(to, blocks, Values(block.number * blocks + to))

    def check(block, inbox):
        expected = np.arange(blocks) * blocks + block.number
        in_batches = np.concatenate([rows.value for rows in inbox.batches()])
        same = [np.array_equal(found, expected) for found in (inbox.rows().value, in_batches)]
        return Summed(all(same) and np.array_equal(inbox.bounds, np.arange(blocks + 1)))

    sent = runner.run(ask, HERE, one_each(range(blocks)))
    assert runner.run(check, HERE, sent.each) == blocks
    return sent


@pytest.fixture
def opened(monkeypatch):
    files, real = [], Location.open
    monkeypatch.setattr(Location, "open", lambda file: files.append(file) or real(file))
    return files


@given(
    st.sampled_from(["i1", "i2", "i4", "i8"]).flatmap(
        lambda dtype: arrays.arrays(dtype, st.integers(0, 400))
    ),
    st.lists(st.integers(0, 400), max_size=4),
)
def test_any_integers_come_back_from_their_slices(values, cuts):
    bounds = np.array([0, *sorted(min(cut, len(values)) for cut in cuts), len(values)])
    data, sizes = pack(values, bounds, 2)
    assert sizes.sum() == len(data)
    found, counts = unpack(np.pad(data, (0, SLACK)), len(values), 3, values[:0])
    np.testing.assert_array_equal(found, values, strict=True)
    assert counts.tolist() == [0, 0, len(values)]


def test_values_take_the_bits_that_they_need():
    values = 2**50 + np.random.default_rng(0).integers(2**10, size=12_800)
    assert len(pack(values, np.array([0, len(values)]), 0)[0]) < len(values) * 11 / 8


@pytest.mark.parametrize("blocks", [8, 200])
def test_files_and_reads_go_by_tasks_and_not_by_blocks(tmp_path, opened, blocks):
    runner = InTasks(tmp_path, 4)
    sent = all_to_all(runner, blocks)
    opened.clear()
    assert runner.run(lambda inbox: Summed(len(inbox.rows().value)), sent.each) == blocks**2
    assert (len(list(tmp_path.rglob("*.shuffle"))), len(opened)) == (4, 16)


def test_the_files_of_many_tasks_are_merged(tmp_path, monkeypatch, opened):
    monkeypatch.setattr(merging, "FAN_IN", 4)
    runner = InTasks(tmp_path, 50)
    sent = all_to_all(runner, 50)
    opened.clear()
    runner.run(lambda inbox: Summed(len(inbox.rows().value)), sent.each)
    assert len(opened) <= 4 * 50
    assert results_in(tmp_path) == 1


def test_a_task_holds_one_file_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle_files, "FILE_BYTES", 4000)
    runner = InTasks(tmp_path, 1)
    all_to_all(runner, 40)
    kept = runner.run(lambda n: Kept(Values(np.arange(1000) * n)), one_each(range(40)))
    assert runner.run(lambda own: Listed(own.value[-1]), kept.each) == [*range(0, 39_960, 999)]
    sizes = [file.stat().st_size for file in tmp_path.rglob("*.shuffle")]
    assert len(sizes) > 10
    assert max(sizes) < 8000


@pytest.mark.short
def test_the_reports_of_many_tasks_are_added_up_on_executors(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "FLAT_SUM_TASKS", 1)
    runner = on_spark.SparkRunner(Work(spark, Location.parse(tmp_path), block_edges=10**9))
    all_to_all(runner, 6)
    assert runner.run(lambda n: (Listed(n), Summed(n)), one_each(range(6))) == ([*range(6)], 15)
