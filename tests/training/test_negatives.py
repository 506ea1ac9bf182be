"""What a `LinkLoader` may call a missing link."""

import numpy as np
import pytest
import torch

import graphpipe
from graphpipe import InputError
from graphpipe.training import LinkLoader
from tests.runs import delta, partition
from tests.training.stored import links

RATES, BUYS = ("user", "rates", "movie"), ("user", "buys", "item")


def pairs(batch, kind):
    """Return the seed edges, the pairs after them, and those pairs' labels."""
    index, count = batch.edge_label_index, batch.batch_size
    ends = [batch.n_id_dict[n][own].tolist() for n, own in zip(kind[::2], index, strict=True)]
    found = list(zip(*ends, strict=True))
    return found[:count], found[count:], batch.edge_label[count:].tolist()


def negatives(run, seeds, kind, **options):
    (batch,) = LinkLoader(run, [], seeds, edge_type=kind, batch_size=10**4, negatives=20, **options)
    _, drawn, labels = pairs(batch, kind)
    assert not any(labels)
    return set(drawn)


@pytest.mark.parametrize("by", ["uniform", "degree"])
def test_none_is_a_visible_edge_or_one_of_the_seeds_split(typed, by):
    train, test = (set(links(typed.run, RATES, name)) for name in ("train", "test"))
    assert not negatives(typed.run, "test", RATES, negatives_by=by) & (train | test)
    drawn = negatives(typed.run, "train", RATES, negatives_by=by)
    assert not drawn & train
    assert drawn & test  # Never drawing them would give them away.
    assert not negatives(typed.run, torch.tensor(sorted(test)).T, RATES) & (train | test)
    assert negatives(typed.run, "train", RATES, exclude=False) & train


@pytest.mark.parametrize("by", ["uniform", "degree"])
def test_shared_negatives_come_from_a_pool_of_each_batch(typed, by):
    train, pools = set(links(typed.run, RATES, "train")), []
    options = {"negatives": 4, "shared_negatives": 12, "negatives_by": by, "batch_size": 100}
    for batch in LinkLoader(typed.run, [], "train", edge_type=RATES, **options):
        seeds, drawn, labels = pairs(batch, RATES)
        assert [source for source, _ in drawn] == [source for source, _ in seeds] * 4
        assert not any(labels)
        assert not set(drawn) & train
        pools.append(frozenset(target for _, target in drawn))
    assert max(map(len, pools)) == 12
    assert len(set(pools)) == len(pools)
    assert len(frozenset.union(*pools)) > 0.9 * typed.run.num_vertices("movie")


def pooled(rank, group, output, size):
    options = {"negatives": 40, "shared_negatives": size, "exclude": False, "batch_size": 100}
    loader = LinkLoader(
        graphpipe.open(output), [], "train", edge_type=RATES, group=group, **options
    )
    return [{target for _, target in pairs(b, RATES)[1]} for _ in range(2) for b in loader]


@pytest.mark.parametrize("size", [1, 3, 11])
def test_a_ranks_pools_give_every_target_its_turn_over_the_epochs(ranks, typed, size):
    first, second = ranks.run(pooled, typed.output, size, size=2)
    assert first != second
    assert sum(map(len, first + second)) > 10
    for pools in (first, second):
        drawn = [target for pool in pools for target in pool]
        turns = np.bincount(drawn, minlength=typed.run.num_vertices("movie"))
        assert np.ptp(turns) <= 1 + (size > 1)  # A pool may span two permutations.


@pytest.mark.parametrize("size", [0, -1, 2**21])
def test_a_pool_of_a_bad_size_is_refused(typed, size):
    with pytest.raises(InputError, match="shared_negatives must be from 1"):
        LinkLoader(typed.run, [], edge_type=RATES, shared_negatives=size)


def test_a_source_with_every_target_gets_no_negative(spark, tmp_path):
    folds = ["train", "test"] * 3 + ["train"]
    table = delta(tmp_path / "e", src=[0] * 6 + [1], dst=[*range(6), 0], fold=folds)
    edges = [{"type": RATES, "table": table, "split": "fold"}]
    run = partition(spark, tmp_path / "out", edges=edges, method="hash")
    (batch,) = LinkLoader(run, [], "train", negatives=9, exclude=True)
    seeds, drawn, labels = pairs(batch, RATES)
    full = run.global_ids([0], "user").item()
    for seed, pair, label in zip(seeds * 9, drawn, labels, strict=True):
        assert (pair == seed, label) == ((True, 1) if seed[0] == full else (False, 0))


@pytest.fixture(scope="module")
def by_time(spark, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("by_time"), np.random.default_rng(0)
    columns = {
        n: rng.integers(count, size=300) for n, count in (("src", 20), ("dst", 30), ("at", 9))
    }
    columns["y"] = [None if at % 2 else 1 for at in range(300)]
    own = {"table": delta(folder / "e", **columns), "time": "at", "label": "y"}
    edges = [own | {"type": BUYS, "time_split": "train,3,val,6,test"}]
    return partition(spark, folder / "out", edges=edges, method="hash")


def test_in_time_none_is_an_edge_up_to_the_seeds_time(by_time):
    train, val, test = (set(links(by_time, BUYS, name)) for name in ("train", "val", "test"))
    assert not negatives(by_time, "test", BUYS, temporal="last") & (train | val | test)
    assert negatives(by_time, "test", BUYS) & (val - train - test)
    for seeds, options in [("val", {}), (torch.tensor(sorted(train)).T, {"seed_time": 5})]:
        drawn = negatives(by_time, seeds, BUYS, temporal="last", **options)
        assert not drawn & (train | val)
        assert drawn & test


def test_with_no_negatives_a_splits_seeds_are_those_with_a_label(by_time):
    (batch,) = LinkLoader(by_time, [], "train", negatives=0)
    (whole,) = LinkLoader(by_time, [], "train")
    assert batch.y.tolist() == [1] * int((whole.y == 1).sum())
    assert whole.batch_size == len(links(by_time, BUYS, "train")) > batch.batch_size
