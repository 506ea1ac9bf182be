"""Every packing of bits, at its limit and past it."""

import functools
import operator

import numpy as np
import pytest

from benchmarks import in_process
from graphpipe import InputError, limits
from graphpipe.arrays import ops as arrays
from graphpipe.blocks import packed
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner import hash_cut, level
from graphpipe.partitioner.kernels import clustering, moves, nets
from graphpipe.settings.config import load_settings
from graphpipe.settings.schema import Schema
from graphpipe.stages.ids.handles import _check_size
from graphpipe.stages.shards import numbering, pieces

LAST_ID, LAST_PART, LAST_TYPE = 2**40 - 1, 2**15 - 2, 127
PLAIN = {"edges": "e", "output": "o", "parts": 2}


def one(value):
    return np.array([value], np.int64)


def received(*sent):
    return Runner().gather(functools.reduce(operator.add, map(Runner().post, sent)))[0]


def test_a_block_has_more_rows_than_share_a_word_with_a_head():
    rows = np.array([2**23 - 1, 2**23, 2**23 + 5])
    low, high = (one(3), one(7)), (rows, LAST_ID - np.arange(3))
    inbox = received(*(level.send_arcs(*ends, None, 1) for ends in (low, high)))
    csr = level.build_block(inbox, np.ones((2**23 + 6, 1), np.int8), 1)
    assert np.flatnonzero(np.diff(csr.indptr)).tolist() == [3, *rows]
    assert csr.ghosts[csr.columns].tolist() == [7, LAST_ID, LAST_ID - 1, LAST_ID - 2]
    with pytest.raises(InputError, match="dense ids"):
        level.send_arcs(one(3), one(LAST_ID + 1), None, 1)


@pytest.mark.slow
def test_nine_million_vertices_on_the_driver():
    src = np.arange(0, 9_000_000, 2)
    _, costs = in_process.outcome(src, src + 1, 9_000_000, 4, driver_edges=20_000_000)
    assert costs["vertex_imbalance"] <= 1.05
    assert costs["cut_edges"] < 1000


def test_positions_in_a_block_are_int32():
    limits.require_at_most(np.iinfo(np.int32).max, limits.MAX_BLOCK_ROWS, "rows")
    too_many = np.broadcast_to(np.int64(0), 2**31)
    for factorize in (arrays.factorize, lambda rows: arrays.factorize_pairs(rows, rows)):
        with pytest.raises(InputError, match="rows in one block"):
            factorize(too_many)
    inbox = received(level.send_arcs(one(2**31 - 2), one(0), None, 1))
    assert inbox.rows().row.tolist() == [2**31 - 2]
    with pytest.raises(InputError, match="rows in one block"):
        level.build_block(inbox, too_many[:, None], 1)


def test_a_handle():
    handle = one(LAST_ID | LAST_PART << 40 | 127 << packed.CLASS_SHIFT | 1 << packed.HUB_SHIFT)
    fields = packed.dense_id, packed.hash_part, packed.degree_class, packed.is_hub
    assert [field(handle).item() for field in fields] == [LAST_ID, LAST_PART, 127, True]
    assert not packed.is_hub(handle - (1 << packed.HUB_SHIFT)).item()


def test_keys_keep_their_order_at_the_last_type_part_and_id():
    corners = [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    first, second, ids = np.array(corners).T
    for keys in (
        numbering._key(first * LAST_TYPE, second * (LAST_PART + 1), ids * LAST_ID),
        pieces._mirror_key(first * LAST_PART, second * LAST_TYPE, ids * LAST_ID),
    ):
        assert keys.tolist() == sorted({int(key) for key in keys if key >= 0})
    offsets = np.tile(np.linspace(0, limits.MAX_VERTICES, LAST_PART + 2).astype(np.int64), (128, 1))
    found = numbering.Offsets(offsets).locate(one(LAST_TYPE), one(limits.MAX_VERTICES - 1))
    assert [found[0].item(), found[1].item()] == [LAST_PART, np.diff(offsets[0])[-1] - 1]


def test_the_hash_cut_tells_apart_the_last_ids_parts_and_types():
    runner, ids = Runner(), np.array([LAST_ID, LAST_ID - 1])
    edges = runner.scatter([packed.Edges(np.repeat([0, 1], 2), np.tile([0, 1], 2))] * 2)
    ends = runner.scatter([packed.Ends(np.array([LAST_PART, 1]) << 40, ids)] * 2)
    graph = packed.PackedGraph(
        runner.scatter([Values(ids)]), edges, ends, [0, LAST_TYPE], [], [], [], [], 0
    )
    assert hash_cut.hash_cut(runner, graph, LAST_PART + 1) == {"cut_edges": 8, "messages": 8}


def test_a_tag_a_proposal_and_a_nets_entry():
    heaviest = 2 * limits.MAX_EDGES * 2048  # Every arc, at the greatest weight.
    (tag,) = clustering.singleton_tags(one(LAST_ID), np.array([[9, heaviest]]), one(1))
    assert (tag & LAST_ID, tag >> 40 & 1, tag >> 41 & 2047, tag >> 55) == (LAST_ID, 1, 32 * 50, 255)
    proposals = [moves.proposal(LAST_PART, float(gain)) for gain in (-heaviest, 0, heaviest)]
    assert 0 <= proposals[0] < proposals[1] < proposals[2] < 2**31
    assert {proposal & limits.PART_MASK for proposal in proposals} == {LAST_PART}
    parts = np.concatenate([np.full(99, LAST_PART), np.arange(127)]).astype(np.int16)
    pins = np.array([0, len(parts)]), np.arange(len(parts), dtype=np.int32), parts
    lengths, entries = nets.count_pins(*pins, LAST_PART + 1, parts[:0], parts[:0])
    assert (lengths.item(), entries[0]) == (128, LAST_PART << 5 | nets.MAX_COUNT)


def test_sorting_keys_that_fill_a_word():
    keys = np.random.default_rng(0).choice([0, 1, 2**62, 2**63 - 1], (3, 500))
    assert arrays.sort_order(*keys).tolist() == np.lexsort(keys[::-1]).tolist()


def test_sizes_are_refused_just_past_their_limits():
    settings = load_settings(PLAIN | {"parts": 32_767, "driver_edges": 10**9})
    assert 2 * settings.driver_edges <= limits.MAX_BLOCK_ROWS
    _check_size(2**37, 2**38, settings)
    for size in [(2**37 + 1, 0), (2**37, 2**38 + 1)]:
        with pytest.raises(InputError, match="The most are"):
            _check_size(*size, settings)

    def with_types(count):
        return {"edges": [{"type": [f"n{n}", "to", f"n{n}"], "table": "e"} for n in range(count)]}

    def with_splits(count):
        return {"split": {f"s{n}": 0.01 for n in range(count)}}

    for fits in (with_types(128), with_splits(64)):
        Schema.of(load_settings(PLAIN | fits))
    for past in (with_types(129), with_splits(65), {"parts": 32_768}, {"driver_edges": 10**9 + 1}):
        with pytest.raises(InputError, match=r"128|64|32767|1000000000"):
            Schema.of(load_settings(PLAIN | past))
