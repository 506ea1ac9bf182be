"""Rank links among all vertices of the target's type, by a dot product.

Products are summed in float64 and rounded to float32, so that equal rows tie wherever they are
multiplied.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from graphpipe.arrays.ops import offsets_of, run_starts
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.visibility import Visibility
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.rows import Rows
from graphpipe.sampling.stored import StoredEdges
from graphpipe.training.fetch.router import RankRouter
from graphpipe.training.ranking.metrics import Standing, checked_ks, metrics
from graphpipe.training.ranking.scoring import (
    SOURCES,
    Candidates,
    check_rows,
    excluded_pairs,
    tiles,
)


@torch.no_grad()
def rank_all(
    run: Run,
    sources: torch.Tensor,
    targets: torch.Tensor,
    links: str | torch.Tensor = "test",
    *,
    edge_type: EdgeTypeName = None,
    exclude: Iterable[str] | bool = True,
    ks: Iterable[int] = (1, 10, 20),
    parts: Iterable[int] | None = None,
    group: Any = None,
) -> dict[str, float]:
    """Return `mrr`, `hits@K` and `recall@K` over all ranks. All of them must call it.

    `sources` and `targets` have a row for each owned vertex of the edge type's two ends. `links`
    is a split's name, or this rank's own (2, n) global ids. No source is a candidate for itself,
    nor are the targets of its edges in the splits to `exclude`, which by default are all.
    """
    world, listed = World(group), checked_ks(ks)
    holding = Holding(files_of(run), parts, world)
    name, router = holding.types.edge(edge_type), RankRouter(holding)
    src, _, dst = holding.types.triple(name)
    world.together(lambda: check_rows(holding, name, sources, targets))
    given = world.together(lambda: _links(holding, name, links))
    pairs, repeats = np.unique(
        router.to_owners(src, given[:, 0]).delivered(given), axis=0, return_counts=True
    )
    is_known = np.zeros(len(pairs), bool)
    if exclude := exclude if isinstance(exclude, bool | str) else list(exclude or ()):
        known = Visibility.only(holding.types.edges, name, exclude)
        ends = pairs.T[:: -1 if holding.types.row_side == "in" else 1]
        is_known = Rows(StoredEdges(router, name, known)).have(*ends)
    masked = np.concatenate([pairs, excluded_pairs(holding, name, exclude)])
    strangers = Candidates(router, dst, targets, masked)

    standing, scores = np.zeros((len(pairs), 2), np.int64), np.zeros(len(pairs), np.float32)
    step = SOURCES // world.size + 1
    for start in range(0, router.most(len(pairs)), step):
        some = slice(start, start + step)
        queries = sources[tensor(holding.slots(src, pairs[some, 0]))].to(targets.device).double()
        true_scores = (queries * router.fetch(dst, targets, pairs[some, 1])).sum(1).float()
        standing[some] = _standing(world, strangers, pairs[some, 0], queries, true_scores)
        scores[some] = true_scores.cpu().numpy()
    is_rival = (pairs[:, 0] != pairs[:, 1]) | (src != dst)
    alone = standing + _among_links(pairs[:, 0], scores, is_rival & ~is_known)
    in_list = standing + _among_links(pairs[:, 0], scores, is_rival)
    return metrics(world, listed, pairs[:, 0], repeats, alone, in_list)


def _links(holding: Holding, name: str, links: str | torch.Tensor) -> np.ndarray:
    if not isinstance(links, str):
        return holding.run.checked_pairs(links, name)
    return holding.split_ends(name, links).T


def _standing(
    world: World,
    strangers: Candidates,
    sources: np.ndarray,
    queries: torch.Tensor,
    true_scores: torch.Tensor,
) -> Standing:
    """A collective. `true_scores` are those of the links themselves."""
    ids, counts = world.from_all(tensor(sources))
    queries, true_scores = world.from_all(queries)[0], world.from_all(true_scores)[0][:, None]
    found = torch.zeros(len(ids), 2, dtype=torch.int64, device=queries.device)
    masked = strangers.masked(ids.numpy())
    for scores in map(torch.Tensor.float, tiles(queries, strangers.rows, *masked)):
        found += torch.stack([(scores > true_scores).sum(1), (scores == true_scores).sum(1)], 1)
    back = world.exchange(found, counts, [len(sources)] * world.size)
    return back.view(world.size, len(sources), 2).sum(0).cpu().numpy()


def _among_links(sources: np.ndarray, scores: np.ndarray, is_rival: np.ndarray) -> Standing:
    """Count among the other links of the same source."""
    order = np.lexsort([scores, sources])
    before, standing = offsets_of(is_rival[order].astype(int)), np.empty((len(order), 2), np.int64)

    def bounds(*keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.flatnonzero(np.append(run_starts(*(key[order] for key in keys)), True))
        return before[starts[:-1]].repeat(np.diff(starts)), before[starts[1:]].repeat(
            np.diff(starts)
        )

    (low, high), (_, end) = bounds(sources, scores), bounds(sources)
    standing[order] = np.column_stack([end - high, high - low - is_rival[order]])
    return standing
