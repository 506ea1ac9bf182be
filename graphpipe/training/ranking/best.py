"""Keep the best of a rank's candidates for some sources."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch

from graphpipe.arrays.compiled import kernel_in_place
from graphpipe.training.ranking.scoring import Candidates, tiles

_RUN = 128


class Best(NamedTuple):
    """A row for each source, best first. Where there are too few, -1 and -inf fill it."""

    scores: np.ndarray
    targets: np.ndarray

    @classmethod
    def none(cls, sources: int, k: int) -> "Best":
        return cls(np.full((sources, k), -np.inf, np.float32), np.full((sources, k), -1))

    def take_in(self, scores: np.ndarray, targets: np.ndarray) -> None:
        """Both have a row for each source."""
        _merge(*self, np.arange(len(scores)), scores, targets)

    def take_tiles(
        self, scored: Iterable[torch.Tensor], targets: np.ndarray, sources: np.ndarray | None = None
    ) -> "Best":
        """The tiles lie side by side, and have a column for each of the `targets`.

        They have a row for each of the `sources`, by default all.
        """
        sources, left = np.arange(len(self.scores)) if sources is None else sources, targets[None]
        for scores in scored:
            width = scores.shape[1]
            columns, left = left[:, :width], left[:, width:]
            if not scores.is_cpu:  # Only a tile's best leave the device.
                top = scores.nan_to_num_(-math.inf).topk(min(self.scores.shape[1], width))
                scores, columns = top.values.cpu(), columns[0, top.indices.cpu().numpy()]
            _merge(*self, sources, scores.numpy(), columns)
        return self


@kernel_in_place
def _merge(
    best: np.ndarray,
    chosen: np.ndarray,
    sources: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Of equal scores the earlier wins, and NaN never. Most runs are passed over in one test.

    The `targets` have a row for each of the `scores`, or one for all.
    """
    last, width = best.shape[1] - 1, scores.shape[1]
    for row in range(len(scores)):
        source = sources[row]
        bar = best[source, last]
        for start in range(0, width, _RUN):
            count, is_above = min(_RUN, width - start), False
            for i in range(count):  # Of a constant count, it would be unrolled and not vectorised.
                is_above |= scores[row, np.uint64(start + i)] > bar
            for column in range(start, start + count * is_above):
                score = scores[row, np.uint64(column)]
                if score > bar:
                    at = last
                    for place in range(last, 0, -1):
                        if best[source, place - 1] >= score:
                            break
                        best[source, place] = best[source, place - 1]
                        chosen[source, place] = chosen[source, place - 1]
                        at = place - 1
                    best[source, at] = score
                    chosen[source, at] = targets[row % len(targets), column]
                    bar = best[source, last]


def exactly(candidates: Candidates, sources: np.ndarray, queries: torch.Tensor, k: int) -> Best:
    """The targets are rows of the `candidates`."""
    scored = tiles(queries, candidates.rows, *candidates.masked(sources))
    return Best.none(len(sources), k).take_tiles(scored, np.arange(len(candidates.rows)))
