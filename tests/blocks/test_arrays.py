import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpipe.blocks.arrays import factorize, offsets_of, sort_order, sum_by
from graphpipe.blocks.datasets import FileDataset, MemoryDataset
from graphpipe.blocks.ranges import Sampling, into_ranges, rank
from graphpipe.blocks.runners import InProcessRunner
from graphpipe.shards.files import index_dtype
from graphpipe.storage import Location

KEYS = st.integers(0, 3) | st.integers(0, 2**63 - 1)


@given(st.lists(st.tuples(KEYS, KEYS, KEYS), min_size=1))
def test_sort_order_is_lexicographic_and_stable(rows):
    keys = np.array(rows, np.int64).T
    assert sort_order(*keys).tolist() == np.lexsort(keys[::-1]).tolist()


@given(st.lists(KEYS))
def test_factorize_is_unique_with_its_inverse(values):
    values = np.array(values, np.int64)
    for ours, theirs in zip(factorize(values), np.unique(values, return_inverse=True), strict=True):
        assert ours.tolist() == theirs.tolist()


@given(st.lists(st.lists(KEYS), min_size=1, max_size=4), st.integers(1, 5))
def test_rank_numbers_the_distinct_keys_of_all_blocks(blocks, count):
    runner, keys = InProcessRunner(), MemoryDataset(len(blocks))
    blocks = [np.array(block, np.int64) for block in blocks]
    for number, block in enumerate(blocks):
        keys.save(number, key=block)
    ranges = into_ranges(runner, keys, Sampling(sum(map(len, blocks)), count))
    ranking, everything = rank(runner, ranges, np.array([2])), np.unique(np.concatenate(blocks))
    assert ranking.below == (everything < 2).sum()
    for number, block in enumerate(blocks):
        assert everything[ranking.ranks(number, block)].tolist() == block.tolist()


def test_counts_above_two_to_the_31_stay_exact():
    large = np.full(3, 2**31 - 1, np.int32)
    assert offsets_of(large)[-1] == 3 * (2**31 - 1)
    assert sum_by(np.zeros(2, int), np.array([2**60, 1]), 1)[0] == 2**60 + 1
    assert index_dtype(2**31 - 1) is np.int32
    assert index_dtype(2**31 + 1) is np.int64


@pytest.mark.parametrize("in_files", [False, True])
def test_replies_come_back_in_the_order_asked(tmp_path, in_files):
    def dataset(name, writers):
        folder = Location.parse(tmp_path / name)
        return FileDataset(folder, range(writers)) if in_files else MemoryDataset(writers)

    requests, answers = dataset("requests", 2), dataset("answers", 3)
    to = [np.array([2, 0, 2, 0]), np.array([], int)]
    asked = [np.arange(8).reshape(4, 2), np.zeros((0, 2), int)]
    for sender in range(2):
        requests.send(sender, to[sender], 3, pair=asked[sender])
    for receiver in range(3):
        inbox, bounds = requests.receive_grouped(receiver)
        answers.send_grouped(receiver, bounds, sum=inbox["pair"].sum(axis=1) + 100 * receiver)
    assert answers.replies(0, to[0])["sum"].tolist() == [201, 5, 209, 13]
    assert answers.replies(1, to[1])["sum"].tolist() == []
