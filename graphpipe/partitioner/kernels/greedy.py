"""The greedy baseline's one pass."""

import numpy as np

from graphpipe.blocks.compiled import kernel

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
    for turn, v in enumerate(order):
        count = 0
        for arc in range(indptr[v], indptr[v + 1]):
            if (part := result[neighbors[arc]]) >= 0:
                options[count] = part
                count += ties[part] == 0
                ties[part] += weights[arc]
        for probe in range(min(parts, _PROBES)):
            options[count] = (turn * _PROBES + probe) % parts
            count += 1
        best_tie, best_fill = -np.inf, np.inf
        for part in options[:count]:
            fits, fill = True, 0.0
            for q in range(len(limits)):
                fits &= held[part, q] + loads[v, q] <= limits[q]
                fill = max(fill, (held[part, q] + loads[v, q]) * scales[q])
            tie = ties[part] if fits else -1.0
            if tie > best_tie or (tie == best_tie and fill < best_fill):
                best_tie, best_fill, result[v] = tie, fill, part
        for part in options[:count]:
            ties[part] = 0.0
        for q in range(len(limits)):
            held[result[v], q] += loads[v, q]
    return result
