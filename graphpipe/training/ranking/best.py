"""Find the best of a rank's candidates for some sources: exactly, or through an index."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from graphpipe.arrays.compiled import kernel
from graphpipe.errors import needing
from graphpipe.reading.arrays import find, tensor
from graphpipe.training.ranking.scoring import TILE, Candidates

_RUN = 128
_LEAST_INDEXED, _TRAINED_ON = 2**14, 40
"""The fewest candidates that an index is made for, and how many find each of its lists."""


class Best(NamedTuple):
    """A row for each source, best first. Where there are too few, -1 and -inf fill it."""

    scores: np.ndarray
    targets: np.ndarray

    @classmethod
    def none(cls, sources: int, k: int) -> "Best":
        return cls(np.full((sources, k), -np.inf, np.float32), np.full((sources, k), -1))

    def among(self, scores: np.ndarray, targets: np.ndarray) -> "Best":
        """Also take in rows of scores, and their `targets` in rows or in one for all."""
        return Best(*_merged(self.scores, self.targets, scores, targets))


@kernel
def _merged(
    old_scores: np.ndarray, old_targets: np.ndarray, scores: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of equal scores the earlier wins, and NaN never. Most runs are passed over in one test."""
    best, chosen, last = old_scores.copy(), old_targets.copy(), old_scores.shape[1] - 1
    width = scores.shape[1]
    for source in range(len(scores)):
        bar = best[source, last]
        for start in range(0, width, _RUN):
            count, is_above = min(_RUN, width - start), False
            for i in range(count):  # Of a constant count, it would be unrolled and not vectorised.
                is_above |= scores[source, np.uint64(start + i)] > bar
            for column in range(start, start + count * is_above):
                score = scores[source, np.uint64(column)]
                if score > bar:
                    at = last
                    for place in range(last, 0, -1):
                        if best[source, place - 1] >= score:
                            break
                        best[source, place] = best[source, place - 1]
                        chosen[source, place] = chosen[source, place - 1]
                        at = place - 1
                    best[source, at] = score
                    chosen[source, at] = targets[source % len(targets), column]
                    bar = best[source, last]
    return best, chosen


def exactly(candidates: Candidates, sources: np.ndarray, queries: torch.Tensor, k: int) -> Best:
    """The targets are rows of the `candidates`."""
    best = Best.none(len(sources), k)
    for tile, scores in enumerate(candidates.tiles(sources, queries)):
        columns = np.arange(scores.shape[1])[None]
        if not scores.is_cpu:  # Only a tile's best leave the device.
            scores, chosen = scores.nan_to_num_(-math.inf).topk(min(k, scores.shape[1]))
            columns = chosen.cpu().numpy()
        best = best.among(scores.cpu().numpy(), tile * TILE + columns)
    return best


class Index:
    """FAISS's inverted lists of 4-bit codes propose candidates, which are then scored exactly."""

    def __init__(self, candidates: Candidates) -> None:
        with needing("faiss", "recommend(recall=)"):
            import faiss

        self._candidates, (count, width) = candidates, candidates.rows.shape
        self.lists = 0 if count < _LEAST_INDEXED else math.isqrt(count)
        if self.lists:
            self._width = width + -width % 4
            kind = f"IVF{self.lists},PQ{self._width // 2}x4fsr"
            self._index: Any = faiss.index_factory(self._width, kind, faiss.METRIC_INNER_PRODUCT)
            sample = self._padded(candidates.rows[:: count // self.lists // _TRAINED_ON])
            # The codes are of a row's distance from its list's centre, whose length is 1.
            length = np.linalg.norm(sample, axis=1).mean() or 1
            self._index.train(sample / length)
            for rows in candidates.rows.split(2**16):
                self._index.add(self._padded(rows) / length)

    def _padded(self, rows: torch.Tensor) -> np.ndarray:
        return np.pad(rows.float().cpu().numpy(), [(0, 0), (0, self._width - rows.shape[1])])

    def search(self, sources: np.ndarray, queries: torch.Tensor, k: int, effort: int) -> Best:
        """As `exactly`, which serves the sources that the index leaves short."""
        candidates, lists = self._candidates, 4 * effort
        if 2 * lists > self.lists or not len(sources):
            return exactly(candidates, sources, queries, k)
        self._index.nprobe, count = lists, len(candidates.rows)
        slots = self._index.search(self._padded(queries), round(2 * k * effort**0.4))[1]
        which, masked = candidates.masked(sources)
        keys = np.arange(len(sources))[:, None] * count + slots
        is_masked = find(np.sort(which * count + masked), keys.ravel()).reshape(keys.shape) >= 0
        best = Best.none(len(sources), k)
        for start in range(0, slots.shape[1], _RUN):
            some = slots[:, start : start + _RUN]
            at = tensor(some.clip(0)).to(queries.device)
            rows = torch.nn.functional.embedding(at, candidates.rows).float()
            scores = (queries[:, None] @ rows.mT)[:, 0].cpu().numpy()
            scores[is_masked[:, start : start + _RUN] | (some < 0)] = np.nan
            best = best.among(scores, some)
        if len(short := np.flatnonzero(best.targets[:, -1] < 0)):
            whole = exactly(candidates, sources[short], queries[tensor(short)], k)
            best.scores[short], best.targets[short] = whole
        return best
