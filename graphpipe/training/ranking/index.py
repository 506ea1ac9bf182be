"""An inverted file: candidates are clustered into lists, and a source scores only a few lists.

FAISS finds the clusters. Its own search takes one source at a time, and is over twice as slow as a
matrix product of each list with all the sources that probe it.
"""

import math

import numpy as np
import torch

from graphpipe.arrays.ops import group
from graphpipe.errors import needing
from graphpipe.reading.arrays import find, tensor
from graphpipe.sampling.stored import NONE
from graphpipe.training.ranking.best import Best, exactly
from graphpipe.training.ranking.scoring import SOURCES, Candidates, tiles

_LEAST_INDEXED, _TRAINED_ON = 2**14, 40
"""The fewest candidates that an index is made for, and how many find each of its lists."""
_SPREADS = 3
"""How far a list's best score is taken to lie above its mean, in standard deviations."""


class Index:
    def __init__(self, candidates: Candidates) -> None:
        with needing("faiss", "recommend(recall=)"):
            import faiss

        self._candidates, rows = candidates, candidates.rows
        self.lists = 0 if len(rows) < _LEAST_INDEXED else math.isqrt(len(rows))
        if not self.lists:
            return
        sample = rows[:: len(rows) // self.lists // _TRAINED_ON].float().cpu().contiguous()
        kmeans = faiss.Kmeans(rows.shape[1], self.lists, niter=10, spherical=True)
        kmeans.train(sample.numpy())
        centres = torch.as_tensor(kmeans.centroids, device=rows.device)
        nearest = [_nearest(some.float(), centres, 1)[:, 0] for some in rows.split(SOURCES)]
        self._list_of = np.concatenate(nearest).clip(0)
        order, bounds = group(self._list_of, self.lists)
        self._members, self._place_of = np.split(order, bounds[1:-1]), np.empty_like(order)
        self._place_of[order] = np.arange(len(order)) - bounds[self._list_of[order]]
        self._hopes = torch.stack([_hope(self._rows(members)) for members in self._members])

    def _rows(self, slots: np.ndarray) -> torch.Tensor:
        rows = self._candidates.rows
        return rows.index_select(0, tensor(slots).to(rows.device)).float()

    def depths(self, queries: torch.Tensor, slots: np.ndarray) -> np.ndarray:
        """Return how many lists each query must probe to find each of its row of `slots`."""
        if not self.lists:
            return np.zeros_like(slots)
        order = (_with_lengths(queries) @ self._hopes.T).argsort(dim=1, descending=True)
        return np.take_along_axis(order.argsort(1).cpu().numpy(), self._list_of[slots], 1) + 1

    def search(self, sources: np.ndarray, queries: torch.Tensor, k: int, probes: int) -> Best:
        """As `exactly`, which serves the sources that the index leaves short."""
        candidates, count = self._candidates, len(sources)
        if probes >= self.lists:
            return exactly(candidates, sources, queries, k)
        blocks = _with_lengths(queries).split(SOURCES)
        probed = np.concatenate([_nearest(some, self._hopes, probes).ravel() for some in blocks])
        order, bounds = group(probed + 1, self.lists + 1)  # A score that overflows gives -1.
        asking, bounds = order // probes, bounds[1:]
        which, slots = candidates.masked(sources)
        pairs = find(probed[order] * count + asking, self._list_of[slots] * count + which)
        pairs, slots = pairs[pairs >= 0], slots[pairs >= 0]
        masks, mask_bounds = group(self._list_of[slots], self.lists)
        best = Best.none(count, k)
        for number in np.flatnonzero(np.diff(bounds)):
            some, members = asking[bounds[number] : bounds[number + 1]], self._members[number]
            own = masks[mask_bounds[number] : mask_bounds[number + 1]]
            scored = tiles(
                queries.index_select(0, tensor(some).to(queries.device)),
                self._rows(members),
                pairs[own] - bounds[number],
                self._place_of[slots[own]],
            )
            best.take_tiles(scored, members, some)
        if len(short := np.flatnonzero(best.targets[:, -1] < 0)):
            whole = exactly(candidates, sources[short], queries[tensor(short)], k)
            best.scores[short], best.targets[short] = whole
        return best


def _nearest(rows: torch.Tensor, centres: torch.Tensor, count: int) -> np.ndarray:
    scored = tiles(rows, centres, NONE, NONE)
    return Best.none(len(rows), count).take_tiles(scored, np.arange(len(centres))).targets


def _with_lengths(queries: torch.Tensor) -> torch.Tensor:
    return torch.cat([queries, queries.norm(dim=1, keepdim=True)], 1)


def _hope(rows: torch.Tensor) -> torch.Tensor:
    """Its product with a query `_with_lengths` is about the best score of these rows."""
    mean = rows.sum(0) / max(len(rows), 1)
    spread = (rows - mean).square().mean().nan_to_num().sqrt()
    return torch.cat([mean, _SPREADS * spread[None]])
