"""Any number of ranks on any number of parts, however early a loader or an embedding is made."""

import pickle
import time
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st

import graphpipe
from graphpipe.reading.connections import nccl_interface
from graphpipe.training import Embedding, LinkLoader, NeighborLoader
from graphpipe.training.loaders.seeds import moves_to_even
from tests import graphs
from tests.shard_files import write_run
from tests.training.ranks import Ranks, own_copies
from tests.training.test_embedding import ids_for, loss, trained

BUYS = "user", "buys", "item"


@given(st.lists(st.integers(0, 50), min_size=1, max_size=9))
def test_as_few_seeds_move_as_must(counts):
    shares, moves = zip(*(moves_to_even(counts, r) for r in range(len(counts))), strict=True)
    moves, (least, odd) = np.stack(moves), divmod(sum(counts), len(counts))
    assert (moves == -moves.T).all()
    assert (counts - moves.sum(1)).tolist() == shares[0].tolist()
    assert sorted(shares[0]) == [least] * (len(counts) - odd) + [least + 1] * odd
    above = [count - least for count in counts if count > least]
    assert moves.clip(0).sum() == sum(above) - min(odd, len(above))


def seeds_of(rank, group, copies, mode):
    loader = NeighborLoader(
        graphpipe.open(copies[rank]), [2], batch_size=25, mode=mode, group=group
    )
    return [batch.n_id[: batch.batch_size].tolist() for batch in loader]


@pytest.mark.parametrize("mode", ["shared", "distributed"])
def test_two_parts_on_three_ranks(ranks, tmp_path, mode):
    output = write_run(tmp_path / "out", *graphs.ring(300), 300, 2, 1)
    copies = [output] * 3 if mode == "shared" else own_copies(output, tmp_path, 3)
    found = ranks.run(seeds_of, copies, mode, size=3)
    assert [list(map(len, batches)) for batches in found] == [[25] * 4] * 3
    seeds = np.array(found).reshape(3, 100)
    assert sorted(seeds.flat) == list(range(300))
    assert (seeds[1:] // 150 == [[0], [1]]).all()


def events_of(rank, group, copies):
    options = {"edge_type": BUYS, "temporal": "last", "mode": "distributed", "batch_size": 64}
    found, sizes = [], []
    for batch in LinkLoader(graphpipe.open(copies[rank]), [2], "train", group=group, **options):
        users, items = batch.edge_label_index[:, : batch.batch_size]
        ends = batch.n_id_dict["user"][users], batch.n_id_dict["item"][items]
        found += torch.stack([*ends, batch.seed_time, batch.y], 1).tolist()
        sizes.append(batch.batch_size)
    return found, sizes


def test_seed_edges_take_their_times_and_labels_along(ranks, events, tmp_path):
    found, sizes = zip(
        *ranks.run(events_of, own_copies(events.output, tmp_path, 3), size=3), strict=True
    )
    expected = events.edges[BUYS].query("fold == 'train'")[["src", "dst", "at", "y"]]
    assert sorted(row for own in found for row in own) == sorted(expected.values.tolist())
    assert np.ptp(sizes) <= 1


def passed(rank, group, saved):
    loader = pickle.loads(saved[rank % len(saved)])
    return [(b.n_id[: b.batch_size].tolist(), b.y.tolist()) for b in loader], len(loader)


@pytest.mark.parametrize("way", ["used", "own parts only", "tensor"])
def test_a_loader_from_before_the_group_joins_it(ranks, plain, tmp_path, way):
    seeds = torch.arange(400).flip(0) if way == "tensor" else None
    copies = own_copies(plain.output, tmp_path) if way == "own parts only" else [plain.output]
    mode = "distributed" if way == "own parts only" else "shared"
    loaders = [
        NeighborLoader(graphpipe.open(o), [2], seeds, batch_size=50, mode=mode) for o in copies
    ]
    if way == "used":
        assert (next(iter(loaders[0])).batch_size, len(loaders[0])) == (50, 8)
    found, lengths = zip(*ranks.run(passed, list(map(pickle.dumps, loaders))), strict=True)
    assert lengths == (2,) * 4
    seen = Counter(pair for own in found for batch in own for pair in zip(*batch, strict=True))
    assert seen == Counter(enumerate((plain.ids % 7).tolist()))


def trained_from_before(rank, group, saved, name):
    embedding, optimizer = pickle.loads(saved)
    optimizer = optimizer or getattr(torch.optim, name)(embedding.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        loss(embedding(ids_for(rank, step))).backward()
        optimizer.step()
    assert len(embedding.global_ids()) == len(embedding.weight) < 200
    return embedding.weight.detach().numpy()


@pytest.mark.parametrize(("name", "has_optimizer"), [("SparseAdam", False), ("Adagrad", True)])
def test_an_embedding_from_before_the_group_joins_it(ranks, plain, name, has_optimizer):
    early = Embedding(plain.run, 5)
    optimizer = getattr(torch.optim, name)(early.parameters(), lr=0.1) if has_optimizer else None
    found = ranks.run(trained_from_before, pickle.dumps((early, optimizer)), name)
    np.testing.assert_equal(found, ranks.run(trained, plain.output, name))


def backward_with_no_group(rank, group, output):
    embedding = Embedding(graphpipe.open(output), 2, group=group)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(dist, "all_to_all_single")
        embedding(torch.arange(400)).sum().backward()
    return embedding.weight.grad.to_dense().unique().tolist()


def test_an_embedding_on_the_cpu_leaves_the_group_to_ddp(ranks, plain):
    assert ranks.run(backward_with_no_group, plain.output, size=2) == [[1], [1]]


def beside_a_silent_rank(rank, _, output):
    group = dist.new_group([0, 1], timedelta(seconds=5))
    if rank < 2:
        options = {"mode": "distributed", "prefetch": 1, "batch_size": 5, "group": group}
        batches = iter(NeighborLoader(graphpipe.open(output), [2], **options))
        next(batches)
        if rank:
            time.sleep(600)
        with pytest.raises(RuntimeError, match="Timed out waiting 5000ms"):
            list(batches)
    return rank


@pytest.mark.ci
def test_prefetching_waits_for_a_silent_rank_as_long_as_its_group_does(plain, tmp_path):
    doomed = Ranks(tmp_path / "store")
    try:
        assert doomed.run(beside_a_silent_rank, plain.output, answering=1) == [0]
    finally:
        doomed.close()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("", "ib0"), ("eth", "eth10"), ("=eth1", "eth1"), ("^lo,docker,eth10", "eth1"), ("no", "ib0")],
)
def test_the_interface_is_that_of_nccl(monkeypatch, rule, expected):
    names, address = ["lo", "docker0", "eth10", "eth1", "ib0"], [SimpleNamespace(family=2)]
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: dict.fromkeys(names, address))
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: dict.fromkeys(names, SimpleNamespace(isup=1))
    )
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", rule)
    assert nccl_interface() == expected
