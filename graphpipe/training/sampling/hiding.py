"""Draw from rows as if some of their edges were not there.

The rows are laid end to end on one axis, each as its *spans*: the stretch at its owner, then its
pieces elsewhere. The hidden edges are *gaps* in those, since rows are sorted by neighbour.
"""

import numpy as np

from graphpipe.arrays.ops import offsets_of, sum_by
from graphpipe.training.sampling import kernels


def spans_of_pairs(rows: np.ndarray, span_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match each hidden pair, given by its row, with every span of that row."""
    first, last = (np.searchsorted(span_rows, rows, side) for side in ("left", "right"))
    pairs = np.repeat(np.arange(len(rows)), last - first)
    return pairs, first[pairs] + np.arange(len(pairs)) - offsets_of(last - first)[pairs]


def draw_around(
    span_rows: np.ndarray,
    lengths: np.ndarray,
    gap_spans: np.ndarray,
    gaps: np.ndarray,
    seeds: np.ndarray,
    fanout: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the span of each drawn edge, and its offset there. A gap is an offset and a length."""
    starts, real = offsets_of(lengths), gaps[:, 1] > 0
    gap_starts = starts[gap_spans[real]] + gaps[real, 0]
    order = np.argsort(gap_starts)
    skipped = offsets_of(gaps[real, 1][order])
    visible = sum_by(span_rows, lengths - sum_by(gap_spans, gaps[:, 1], len(lengths)), len(seeds))
    ranks = kernels.draw_ranks(visible, seeds, fanout)
    places = ranks + skipped[np.searchsorted(gap_starts[order] - skipped[:-1], ranks, "right")]
    spans = np.searchsorted(starts, places, "right") - 1
    return spans, places - starts[spans]
