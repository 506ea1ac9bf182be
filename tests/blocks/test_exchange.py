"""One suite for every runner."""

import re
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpipe.blocks.exchange import HERE, Kept, Listed, Split, Summed, one_each, reply, send
from graphpipe.blocks.files import WorkFiles
from graphpipe.blocks.ranges import Keyed, Sampling, into_ranges, rank
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Work
from graphpipe.storage.location import Location
from tests.processes import ROOT
from tests.runs import results_in

KEYS = st.integers(0, 3) | st.integers(0, 2**63 - 1)


@pytest.fixture(params=["memory", "files", "spark"])
def runner(request, tmp_path):
    if request.param == "spark":
        return SparkRunner(Work(request.getfixturevalue("spark"), Location.parse(tmp_path), 1))
    return Runner(WorkFiles(Location.parse(tmp_path)) if request.param == "files" else None)


def test_rows_arrive_by_sender_and_replies_in_the_order_asked(runner):
    def ask(block, to):
        pairs = np.arange(2 * len(to)).reshape(-1, 2) + 10 * block.number
        return Kept(Values(to)), send(to, 3, Values(pairs))

    def answer(block, inbox):
        sums = inbox.rows().value.sum(axis=1)
        return reply(inbox, Values(sums + 100 * block.number)), Listed(sums.tolist()), Summed(1)

    targets = [np.array([2, 0, 2, 0]), np.array([], int), np.array([0])]
    asked, requests = runner.run(ask, HERE, one_each(targets))
    answers, arrived, count = runner.run(answer, HERE, requests.each)
    assert (arrived, count) == ([[5, 13, 41], [], [1, 9]], 3)
    found = runner.run(
        lambda a, b: Listed(b.answers(a.value).value.tolist()), asked.each, answers.each
    )
    assert found == [[201, 5, 209, 13], [], [41]]


class Mixed(NamedTuple):
    flag: np.ndarray
    name: pa.Array
    absent: np.ndarray | None = None
    carried: dict[str, np.ndarray] | None = None


@pytest.mark.parametrize("in_files", [False, True])
def test_every_kind_of_field_comes_back(tmp_path, in_files):
    runner = Runner(WorkFiles(Location.parse(tmp_path)) if in_files else None)
    rows = Mixed(
        np.array([True, False]),
        pa.array(["a", "é"], pa.large_string()),
        None,
        {"a.b": np.eye(2, dtype="f4")},
    )
    (kept,) = runner.gather(runner.scatter([rows]))
    sent = runner.gather(runner.post(send(np.array([1, 0]), 2, rows)))[0].rows()
    for found, which in ((kept, slice(None)), (sent, slice(1, 2))):
        assert (found.name, found.absent) == (rows.name[which], None)
        np.testing.assert_array_equal(found.flag, rows.flag[which], strict=True)
        np.testing.assert_array_equal(found.carried["a.b"], rows.carried["a.b"][which], strict=True)


def test_a_block_splits_into_any_number(runner):
    made = runner.run(lambda n: Split(Values, [Values(np.array([n]))] * n), one_each([2, 0, 1]))
    both = made + runner.scatter([Values(np.array([7]))])
    assert runner.run(lambda own: Listed(own.value.item()), both.each) == [2, 2, 1, 7]


def test_a_scope_frees_what_it_made_and_does_not_return(tmp_path):
    @scoped
    def count_up(runner, start):
        now = start
        for _ in range(3):
            now = runner.run(lambda own: Kept(Values(own.value + 1)), now.each)
            runner.retain(now)
            assert results_in(tmp_path) == 2
        runner.scatter([Values(np.zeros(1))])
        return {"result": (now,)}

    runner = Runner(WorkFiles(Location.parse(tmp_path)))
    start = runner.scatter([Values(np.array([0]))])
    (end,) = count_up(runner, start)["result"]
    assert [runner.gather(data)[0].value.item() for data in (start, end)] == [0, 3]
    assert results_in(tmp_path) == 2


@given(st.lists(st.lists(KEYS), min_size=1, max_size=4), st.integers(1, 5))
def test_rank_numbers_the_distinct_keys_of_all_blocks(blocks, count):
    runner, blocks = Runner(), [np.array(block, np.int64) for block in blocks]
    keys = runner.scatter([Keyed(block, block) for block in blocks])
    ranges = into_ranges(runner, keys, Sampling(sum(map(len, blocks)), count))
    ranking, everything = rank(runner, ranges, np.array([2])), np.unique(np.concatenate(blocks))
    assert ranking.below == (everything < 2).sum()
    found = runner.run(lambda own, ranks: Listed(ranks.of(own.key)), keys.each, ranking.each)
    assert [everything[ranks].tolist() for ranks in found] == [block.tolist() for block in blocks]


MISUSE = """from graphpipe.blocks.runner import Runner
from graphpipe.partitioner.state import State, _begin

def misuse(runner: Runner, state: State) -> None:
    own, ghosts, loads = runner.run(_begin, state.level.csr.each, state.assignment.each, 2)
    runner.run(_begin, state.level.csr.each, ghosts.each, 2)
    runner.run(_begin, state.level.csr.each, own, 2)
    State(state.level, ghosts, own, loads)
"""


@pytest.mark.ci
def test_mypy_rejects_a_step_that_is_given_the_wrong_record(tmp_path):
    (tmp_path / "misuse.py").write_text(MISUSE)
    command = [sys.executable, "-m", "mypy", tmp_path / "misuse.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert set(re.findall(r"misuse.py:(\d+): error", said)) == {"6", "7", "8"}, said
