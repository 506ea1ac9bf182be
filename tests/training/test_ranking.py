"""Negatives and ranking, against counting by hand."""

from collections import Counter, defaultdict
from statistics import mean

import numpy as np
import pytest
import torch
from scipy import stats

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph, LinkLoader, rank_all, rank_sampled
from graphpipe.training.ranking import candidates, scoring
from tests.training.ranks import own_copies

WRITES, BUYS = ("user", "writes", "user"), ("user", "buys", "item")


def pairs_in(frame, folds):
    rows = frame[frame.fold.isin(["train", "test"] if folds is True else folds or [])]
    return list(zip(rows.src, rows.dst, strict=True))


def pairs_of(batch):
    ends = zip(batch.seed_type[::2], batch.edge_label_index, strict=True)
    return list(zip(*(batch.n_id_dict[name][own].tolist() for name, own in ends), strict=True))


@pytest.mark.parametrize("kind", [WRITES, BUYS])
@pytest.mark.parametrize("exclude", [True, ["train"]])
def test_negatives_leave_out_true_edges_and_no_others(events, kind, exclude):
    options = {"edge_type": kind, "negatives": 60, "exclude": exclude, "negatives_by": "degree"}
    (batch,) = LinkLoader(events.run, [], "test", **options)
    negatives, frame = set(pairs_of(batch)[batch.batch_size :]), events.edges[kind]
    assert batch.edge_label.sum() == batch.batch_size
    assert not negatives & set(pairs_in(frame, exclude))
    assert bool(negatives & set(pairs_in(frame, ["test"]))) == (exclude is not True)


def test_negatives_by_degree_follow_the_training_edges(events):
    options = {"edge_type": BUYS, "negatives": 50, "negatives_by": "degree", "temporal": "last"}
    (batch,) = LinkLoader(events.run, [], "test", exclude=False, **options)
    found = Counter(dst for _, dst in pairs_of(batch)[batch.batch_size :])
    degrees = Counter(dst for _, dst in pairs_in(events.edges[BUYS], ["train"]))
    expected = np.array([*degrees.values()]) * found.total() / degrees.total()
    assert stats.chisquare([found[item] for item in degrees], expected)[1] > 1e-3


def expectation(score, rivals, worth):
    higher, equal = sum(own > score for own in rivals), sum(own == score for own in rivals)
    return mean(worth(higher + 1 + ahead) for ahead in range(equal + 1))


def by_hand(links, lists):
    """Take `(source, score, rivals)` for each link, and for each entry of a source's list."""
    found = {"mrr": mean(expectation(*own[1:], lambda place: 1 / place) for own in links)}
    for k in (1, 5):
        found[f"hits@{k}"], recalled = (
            mean(expectation(*own[1:], k.__ge__) for own in links),
            defaultdict(list),
        )
        for source, *own in lists:
            recalled[source].append(expectation(*own, k.__ge__))
        found[f"recall@{k}"] = mean(map(mean, recalled.values()))
    return found


def vectors(run, name):
    """Few distinct ones, whose products are not exact in floats."""
    rng = np.random.default_rng(len(name) + run.num_vertices(name))
    return torch.tensor(
        rng.standard_normal((12, 37), np.float32)[rng.integers(12, size=run.num_vertices(name))]
    )


def among_all(rank, group, copies, kind, exclude):
    run = graphpipe.open(copies[rank])
    graph = FullGraph(run, group=group)
    rows = [vectors(run, name)[graph.global_ids(name)] for name in kind[::2]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "SOURCES", 100)
        patch.setattr(scoring, "TILE", 16)
        return rank_all(run, *rows, edge_type=kind, exclude=exclude, ks=[1, 5], group=group)


@pytest.mark.parametrize(("kind", "exclude"), [(WRITES, True), (BUYS, ["train"]), (WRITES, False)])
def test_ranking_among_all_candidates(ranks, events, tmp_path, kind, exclude):
    sources, targets = (vectors(events.run, name).double() for name in kind[::2])
    scores = (sources[:, None] * targets).sum(2).tolist()
    test, known = (pairs_in(events.edges[kind], own) for own in (["test"], exclude))

    def entry(src, dst, hidden):
        others = {*range(len(targets))} - {dst, src if kind == WRITES else dst}
        return src, scores[src][dst], [scores[src][w] for w in others if (src, w) not in hidden]

    filtered, listed = set(known), set(known) - set(test)
    expected = by_hand(
        [entry(*own, filtered) for own in test], [entry(*own, listed) for own in {*test}]
    )
    found = ranks.run(among_all, own_copies(events.output, tmp_path, 3), kind, exclude, size=3)
    assert [among_all(0, None, [events.output], kind, exclude), *found] == [
        pytest.approx(expected)
    ] * 4


def among_some(rank, group, output):
    links, options = [], {"edge_type": BUYS, "negatives": 9, "batch_size": 50, "group": group}

    def score(batch):
        pairs, count = pairs_of(batch), batch.batch_size
        scores = [src * dst % 7 for src, dst in pairs]
        for at in range(count):
            rivals = [scores[i] for i in range(at, len(pairs), count) if pairs[i] != pairs[at]]
            links.append((pairs[at][0], scores[at], rivals))
        return torch.tensor(scores)

    loader = LinkLoader(graphpipe.open(output), [], "test", **options)
    return rank_sampled(loader, score, ks=[1, 5], group=group), links


def test_ranking_among_sampled_candidates(ranks, events):
    found, links = zip(*ranks.run(among_some, events.output, size=3), strict=True)
    links = [link for own in links for link in own]
    assert (len(links), found) == (375, (pytest.approx(by_hand(links, links)),) * 3)


def test_what_cannot_be_ranked_is_refused(events):
    run, users = events.run, torch.ones(200, 2)
    with pytest.raises(InputError, match="targets holds NaN"):
        rank_all(run, users, users * torch.nan, edge_type=WRITES)
    with pytest.raises(InputError, match="each of the 30 item vertices"):
        rank_all(run, users, users, edge_type=BUYS)
    with pytest.raises(InputError, match="2,250 scores are NaN"):
        rank_sampled(LinkLoader(run, [], edge_type=BUYS), lambda own: own.edge_label * torch.nan)
    with pytest.raises(InputError, match="with negatives"):
        rank_sampled(LinkLoader(run, [], edge_type=BUYS, negatives=0), lambda own: own.edge_label)
