"""What a loader holds beside the batch in use: batches made ahead, and its cache."""

import multiprocessing
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphpipe
from graphpipe.training import NeighborLoader
from graphpipe.training.loaders import allowance, base
from graphpipe.training.loaders.allowance import cgroup_limits
from graphpipe.training.loaders.prefetching import Prefetcher
from tests.training.stored import fields


@given(st.integers(0, 40), st.integers(1, 12), st.integers(0, 12), st.integers(1, 40))
def test_no_more_is_made_ahead_than_is_asked_for_and_fits(count, most, allowed, taken):
    groups, prefetcher = [], Prefetcher(most, None)

    def make(steps):
        groups.append(steps)
        return list(steps), allowed

    handed = zip(range(taken), prefetcher.map(make, range(count)), strict=False)
    assert [batch for _, batch in handed] == list(range(min(count, taken)))
    assert list(prefetcher.map(lambda steps: ([None], 1), range(1))) == [None]  # It comes last.
    made = [step for group in groups for step in group]
    assert made == list(range(len(made)))
    assert len(made) <= max(taken + min(most, allowed), 2)
    if min(count, taken) > 20:
        assert max(map(len, groups)) == max(min(most, allowed) // 2, 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_that_has_been_used_works_after_a_fork(plain):
    loader = NeighborLoader(plain.run, [2], batch_size=100)
    assert len(list(loader)) == 4
    child = multiprocessing.get_context("fork").Process(target=list, args=[loader], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def sent_within(rank, group, output, allowances):
    options = {"mode": "distributed", "group": group, "batch_size": 10}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "allowance", lambda _: allowances[rank])
        loader = NeighborLoader(graphpipe.open(output), [3], **options)
    assert len(list(loader)) == len(loader)
    return loader._features["node"]._cached.nbytes, loader.bytes_sent


def test_a_rank_with_little_memory_caches_less_and_holds_all_back(ranks, plain):
    roomy, tight = (ranks.run(sent_within, plain.output, [n, 2**30], size=2) for n in (2**30, 100))
    assert 0 < tight[0][0] <= 100 < roomy[0][0]
    assert tight[1][0] == roomy[1][0]
    assert tight[1][1] > roomy[1][1]


@pytest.mark.parametrize(
    ("listing", "files", "expected"),
    [
        ("0::/job/step", {"job/memory.max": "7", "job/step/memory.max": "max"}, [7]),
        ("0::/", {"memory.max": "5"}, [5]),
        ("3:cpu:/a\n2:memory:/pod", {"memory/memory.limit_in_bytes": "9"}, [9]),
    ],
)
def test_a_containers_limit_is_found(tmp_path, listing, files, expected):
    assert list(cgroup_limits(tmp_path)) == []
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": listing}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(cgroup_limits(tmp_path)) == expected


def test_a_run_that_exceeds_the_memory_is_read_at_random_and_gives_the_same(demo, monkeypatch):
    def advised():
        return Path("/proc/self/smaps").read_text().count(" rr")

    def batches():
        loader = NeighborLoader(graphpipe.open(demo.output), [5, 5], "train")
        return [fields(batch) for batch in loader], advised()

    usual, before = batches()
    monkeypatch.setattr(allowance, "cgroup_limits", lambda root: [2**20])
    limited, after = batches()
    torch.testing.assert_close(limited, usual)
    assert after > before
