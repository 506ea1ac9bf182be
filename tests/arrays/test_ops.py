import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphpipe.arrays.ops import factorize, number_by_appearance, offsets_of, sort_order, sum_by
from graphpipe.format.arrays import index_dtype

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


def test_counts_above_two_to_the_31_stay_exact():
    large = np.full(3, 2**31 - 1, np.int32)
    assert offsets_of(large)[-1] == 3 * (2**31 - 1)
    assert sum_by(np.zeros(2, int), np.array([2**60, 1]), 1)[0] == 2**60 + 1
    assert index_dtype(2**31 - 1) is np.int32
    assert index_dtype(2**31 + 1) is np.int64


@given(st.lists(KEYS | st.integers(-(2**63), -1)))
def test_numbering_by_appearance(values):
    found, codes = number_by_appearance(np.array(values, np.int64))
    assert found.tolist() == list(dict.fromkeys(values))
    assert found[codes].tolist() == values
