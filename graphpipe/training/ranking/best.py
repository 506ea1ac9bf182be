"""Keep the best of a rank's candidates for some sources."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from graphpipe.arrays.compiled import kernel
from graphpipe.training.ranking.scoring import Candidates, tiles

_RUN = 128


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

    def among_tiles(self, scored: Iterable[torch.Tensor], targets: np.ndarray) -> "Best":
        """The tiles lie side by side, and have a column for each of the `targets`."""
        best, k = self, self.scores.shape[1]
        for scores in scored:
            columns, targets = targets[None, : scores.shape[1]], targets[scores.shape[1] :]
            if not scores.is_cpu:  # Only a tile's best leave the device.
                scores, chosen = scores.nan_to_num_(-math.inf).topk(min(k, scores.shape[1]))
                columns = columns[0, chosen.cpu().numpy()]
            best = best.among(scores.cpu().numpy(), columns)
        return best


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
    scored = tiles(queries, candidates.rows, *candidates.masked(sources))
    return Best.none(len(sources), k).among_tiles(scored, np.arange(len(candidates.rows)))
