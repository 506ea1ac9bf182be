import logging
import socket
import warnings
from unittest import mock

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe import GraphpipeError, InputError
from graphpipe.reading import degrees
from graphpipe.reading.world import device_of
from graphpipe.training import all_reduce_degrees
from tests.training.ranks import own_copies

A, B = [3, 5, 2], [1, 4, 6]


def pointers(given):
    if isinstance(given, dict):
        return {key: pointers(value) for key, value in given.items()}
    return None if given is None else torch.tensor([0, *given]).cumsum(0)


def listed(result):
    return (
        {k: v.tolist() for k, v in result.items()} if isinstance(result, dict) else result.tolist()
    )


def reduce(rank, group, given, parts, dtype=None):
    with warnings.catch_warnings(record=True) as said, mock.patch.object(degrees, "_SLICE", 2):
        warnings.simplefilter("always")
        result = all_reduce_degrees(
            pointers(given[rank]), part=parts[rank], dtype=dtype, group=group
        )
    return listed(result), [str(warning.message) for warning in said]


@pytest.mark.parametrize(
    ("given", "parts", "expected"),
    [
        ([A, A, B, B], [0, 0, 1, 1], [4, 9, 8]),
        ([A, A, B], [0, 0, 1], [4, 9, 8]),
        ([A, A], [0, 1], [6, 10, 4]),
        ([A, [1], [0, 0, 0, 0, 7], []], [0, 1, 2, 3], [4, 5, 2, 0, 7]),
        ([None, A, B], [0, 0, 1], [4, 9, 8]),
        (
            [{"x": A, "y": [1]}, {"y": B, "x": B}, {"y": [2]}, None],
            [0, 1, 2, 3],
            {"x": [4, 9, 8], "y": [4, 4, 6]},
        ),
    ],
)
def test_every_rank_gets_the_sum_over_distinct_parts(ranks, given, parts, expected):
    for own, (result, said) in zip(
        given, ranks.run(reduce, given, parts, size=len(given)), strict=True
    ):
        assert result == expected
        lacks = own is None or (isinstance(own, dict) and len(own) < 2)
        assert any("counts as empty" in text for text in said) == lacks


@pytest.mark.parametrize(
    ("dtype", "top"), [(None, 2**63), (torch.int32, 2**31 - 1), (torch.int16, 32_767)]
)
def test_degrees_are_exact_or_saturate(ranks, dtype, top):
    given = [[32_767, 32_767, 20_000, 70_000, 2**31], [0, 1, 20_000, 0, 5]]
    expected = [min(degree, top) for degree in (32_767, 32_768, 40_000, 70_000, 2**31 + 5)]
    assert ranks.run(reduce, given, [0, 1], dtype, size=2)[1][0] == expected


def by_host(rank, group):
    with (
        mock.patch.object(socket, "gethostname", return_value="b" if rank == 3 else "a"),
        mock.patch.object(logging.getLogger("graphpipe"), "info") as log,
    ):
        result = all_reduce_degrees(pointers(B if rank == 3 else A), part_is_host=True)
    return result.tolist(), log.call_args.args[0] % log.call_args.args[1:]


def test_the_host_can_stand_for_the_part_and_the_result_is_logged(ranks):
    assert ranks.run(by_host) == [([4, 9, 8], "Degrees: count 3, min 4, max 9")] * 4


def one_bad_rank(rank, group):
    with pytest.raises(InputError, match="which part") as caught:
        all_reduce_degrees(pointers(A), part=None if rank == 2 else rank)
    return str(caught.value)


def test_one_ranks_mistake_is_raised_on_all(ranks):
    assert ranks.run(one_bad_rank)[0].startswith("On rank 2")


def test_without_a_process_group_the_error_is_clear(plain):
    with pytest.raises(GraphpipeError, match="init_process_group"):
        all_reduce_degrees(pointers(A), part=0)
    with pytest.raises(GraphpipeError, match="init_process_group"):
        plain.run.all_reduce_degrees()


def from_own_parts(rank, group, copies, parts, options):
    run = graphpipe.open(copies[rank])
    with pytest.raises(GraphpipeError, match="missing"):
        run.degree_tensor  # noqa: B018
    return listed(run.all_reduce_degrees(parts[rank], group=group, **options))


def test_ranks_with_only_their_parts_get_the_runs_degrees(ranks, plain, typed, tmp_path):
    parts = [[0, 3], [0, 3], [1, 2]]
    copies = own_copies(plain.output, tmp_path / "plain", 3, parts)
    expected = np.bincount(plain.src[plain.train], minlength=400).tolist()
    assert plain.run.degree_tensor.tolist() == expected
    assert ranks.run(from_own_parts, copies, parts, {}, size=3) == [expected] * 3
    whole = np.bincount(plain.src, minlength=400).tolist()
    assert plain.run.degrees(held_out=[]).tolist() == whole
    assert ranks.run(from_own_parts, copies, parts, {"held_out": []}, size=3) == [whole] * 3
    copies = own_copies(typed.output, tmp_path / "typed", 3, parts)
    for options in ({}, {"side": "in", "by": "node_type", "dtype": torch.int16}):
        expected = listed(typed.run.degrees(**options))
        assert ranks.run(from_own_parts, copies, parts, options, size=3) == [expected] * 3


def test_the_device_follows_the_backend(monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    assert device_of("cpu:gloo,cuda:gloo") == torch.device("cpu")
    assert device_of("cuda:nccl") == torch.device("cuda", 1)
