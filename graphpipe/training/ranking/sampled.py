"""Rank each seed edge among its own negatives."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.world import World
from graphpipe.training.fetch.router import RankRoute
from graphpipe.training.loaders.batch import Batch
from graphpipe.training.ranking.metrics import checked_ks, metrics


@torch.no_grad()
def rank_sampled(
    loader: Iterable[Batch],
    score: Callable[[Batch], torch.Tensor],
    *,
    ks: Iterable[int] = (1, 10, 20),
    group: Any = None,
) -> dict[str, float]:
    """Run one pass of a `LinkLoader`, and return `mrr`, `hits@K` and `recall@K` over all ranks.

    `score(batch)` gives a number for each column of `batch.edge_label_index`.
    """
    world, listed, found, broken = World(group), checked_ks(ks), [np.zeros((0, 3), np.int64)], 0
    for batch in loader:
        scores = score(batch).flatten()
        broken += int(scores.isnan().sum())
        found += [_standing(batch, scores)] if batch.batch_size else []
    if broken := sum(world.gather(broken)):
        raise InputError(f"{broken:,} scores are NaN, which cannot be ranked.")
    rows = np.concatenate(found)
    rows = RankRoute(world, rows[:, 0] % world.size).delivered(rows)
    return metrics(world, listed, rows[:, 0], np.ones(len(rows)), rows[:, 1:], rows[:, 1:])


def _standing(batch: Batch, scores: torch.Tensor) -> np.ndarray:
    """Put each link's source first. Neither a true edge nor the link itself is a rival."""
    index, labels, count = batch.edge_label_index, batch.edge_label, batch.batch_size
    if index is None or labels is None or not batch.seed_type or len(labels) == count:
        raise InputError("Ranking needs a LinkLoader with negatives.")
    if len(scores) != len(labels):
        raise InputError(f"A batch has {len(labels):,} pairs, and got {len(scores):,} scores.")
    scores, targets = scores.to(index.device).view(-1, count), index[1].view(-1, count)
    rivals = (labels.view(-1, count) == 0) & (targets != targets[0])
    sources = batch.n_id_dict[batch.seed_type[0]][index[0, :count]]
    counts = [(mask & rivals).sum(0) for mask in (scores > scores[0], scores == scores[0])]
    return torch.stack([sources, *counts], 1).cpu().numpy()
