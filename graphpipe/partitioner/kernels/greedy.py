"""The greedy baseline's one pass."""

import numpy as np

from graphpipe.arrays.compiled import kernel

_PROBES = 64


@kernel
def place_greedily(
    indptr: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    loads: np.ndarray,
    limits: np.ndarray,
    scales: np.ndarray,
    parts: int,
) -> np.ndarray:
    """Put each vertex, in order, with most of its placed neighbours, among the parts it fits.

    The cap is soft: where nothing fits, the vertex goes to the part that ends up least full.
    """
    result, held = np.full(len(order), -1, np.int16), np.zeros((parts, len(limits)), np.int64)
    ties, options = np.zeros(parts, np.float64), np.empty(parts + _PROBES, np.int64)
    probes = min(parts, _PROBES)
    for turn in range(len(order)):
        v, count = order[turn], 0
        for arc in range(indptr[v], indptr[v + 1]):
            placed = result[neighbors[arc]]
            if placed >= 0:
                options[count] = placed
                count += ties[placed] == 0
                ties[placed] += weights[arc]
        for probe in range(probes):
            options[count + probe] = (turn * probes + probe) % parts
        best_tie, best_fill = -np.inf, np.inf
        for i in range(count + probes):
            part = options[i]
            tie, fill = ties[part], 0.0
            for q in range(len(limits)):
                fill = max(fill, (held[part, q] + loads[v, q]) * scales[q])
                if held[part, q] + loads[v, q] > limits[q]:
                    tie = -1.0
            if tie > best_tie or (tie == best_tie and fill < best_fill):
                best_tie, best_fill = tie, fill
                result[v] = part
        for i in range(count):
            ties[options[i]] = 0.0
        for q in range(len(limits)):
            held[result[v], q] += loads[v, q]
    return result
