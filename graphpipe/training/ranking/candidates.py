"""Rank links among all vertices of the target's type, by a dot product.

Candidates stay on their owners' ranks, and each link visits every rank. Products are summed in
float64 and rounded to float32, so that equal rows tie wherever they are multiplied.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from graphpipe.arrays.ops import offsets_of, run_starts, sort_order
from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor
from graphpipe.reading.run import Run, files_of
from graphpipe.reading.types import EdgeTypeName
from graphpipe.reading.visibility import Visibility
from graphpipe.reading.world import Holding, World
from graphpipe.sampling.rows import Rows
from graphpipe.sampling.stored import StoredEdges
from graphpipe.training.fetch.router import RankRouter, check_owned
from graphpipe.training.ranking.metrics import Standing, checked_ks, metrics

_LINKS = 2048
_CANDIDATES = 1024
"""These two are compared at once."""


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
    world.together(lambda: _check(holding, {"sources": (src, sources), "targets": (dst, targets)}))
    given = world.together(lambda: _links(holding, name, links))
    pairs, repeats = np.unique(
        router.to_owners(src, given[:, 0]).delivered(given), axis=0, return_counts=True
    )
    masked, is_known = [pairs], np.zeros(len(pairs), bool)
    if exclude:
        known = Visibility.only(holding.types.edges, name, exclude)
        masked += [files.global_ends(name)[:, known.kept(files, name)].T for files in holding.files]
        ends = pairs.T[:: -1 if holding.types.row_side == "in" else 1]
        is_known = Rows(StoredEdges(router, name, known)).have(*ends)
    if src == dst:
        masked.append(holding.owned_ids(src)[:, None].repeat(2, 1))
    rows = np.concatenate(masked)
    strangers = _Strangers(
        holding, src, dst, targets, router.to_owners(dst, rows[:, 1]).delivered(rows)
    )

    standing, scores = np.zeros((len(pairs), 2), np.int64), np.zeros(len(pairs), np.float32)
    step = _LINKS // world.size + 1
    for start in range(0, router.most(len(pairs)), step):
        some = slice(start, start + step)
        queries = sources[tensor(holding.slots(src, pairs[some, 0]))].to(targets.device).double()
        true_scores = (queries * router.fetch(dst, targets, pairs[some, 1])).sum(1).float()
        standing[some] = strangers.beside(pairs[some, 0], queries, true_scores)
        scores[some] = true_scores.cpu().numpy()
    is_rival = (pairs[:, 0] != pairs[:, 1]) | (src != dst)
    alone = standing + _among_links(pairs[:, 0], scores, is_rival & ~is_known)
    in_list = standing + _among_links(pairs[:, 0], scores, is_rival)
    return metrics(world, listed, pairs[:, 0], repeats, alone, in_list)


def _check(holding: Holding, given: dict[str, tuple[str, torch.Tensor]]) -> None:
    for what, (node_type, rows) in given.items():
        check_owned(holding, node_type, what, rows)
        if rows.ndim != 2 or rows.shape[1:] != given["sources"][1].shape[1:]:
            raise InputError("sources and targets must be matrices of one width.")
        if rows.numel() and not all(map(math.isfinite, rows.aminmax())):
            raise InputError(f"{what} holds NaN or infinity, which cannot be ranked.")


def _links(holding: Holding, name: str, links: str | torch.Tensor) -> np.ndarray:
    if not isinstance(links, str):
        return holding.run.checked_pairs(links, name)
    file = holding.types.edge_split_file(links, name)
    found = [files.global_ends(name, files.array(file)).T for files in holding.files]
    return np.concatenate([np.zeros((0, 2), np.int64), *found])


class _Strangers:
    """This rank's candidates, less those that are `masked` for a source."""

    def __init__(
        self, holding: Holding, src: str, dst: str, rows: torch.Tensor, masked: np.ndarray
    ) -> None:
        self._world = holding.world
        self._rows = rows
        self._count = holding.types.nodes[src]["count"]
        tiles, columns = np.divmod(holding.slots(dst, masked[:, 1]), _CANDIDATES)
        order = sort_order(keys := tiles * self._count + masked[:, 0], columns)
        order = order[run_starts(keys[order], columns[order])]
        self._keys, self._columns = keys[order], columns[order]

    def beside(
        self, sources: np.ndarray, queries: torch.Tensor, true_scores: torch.Tensor
    ) -> Standing:
        """A collective. `true_scores` are those of the links themselves."""
        world, device = self._world, self._rows.device
        ids, counts = world.from_all(tensor(sources))
        queries, true_scores = world.from_all(queries)[0], world.from_all(true_scores)[0][:, None]
        found = torch.zeros(len(ids), 2, dtype=torch.int64, device=device)
        for tile, candidates in enumerate(self._rows.split(_CANDIDATES)):
            scores = (queries @ candidates.double().T).float()
            keys = ids.numpy() + tile * self._count
            low, high = np.searchsorted(self._keys, [keys, keys + 1])
            links = np.repeat(np.arange(len(ids)), high - low)
            entries = np.arange(len(links)) + (low - offsets_of(high - low)[:-1])[links]
            scores[tensor(links), tensor(self._columns[entries])] = math.nan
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
