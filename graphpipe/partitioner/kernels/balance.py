"""Relieve overfull parts, in any number of quantities.

`excess` holds each part's load minus its limit. A move helps if it lowers the total
overload, even if it overfills its target a little in another quantity.
"""

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.partitioner.kernels.moves import connect

ANYWHERE = -1
CANDIDATES_PER_VERTEX = 3
_PROBES = 64
_NOISE = 1e-12


@inline
def _relief(loads: np.ndarray, v: int, excess: np.ndarray, part: int, scales: np.ndarray) -> float:
    total = 0.0
    for q in range(len(scales)):
        total += min(loads[v, q], max(excess[part, q], 0)) * scales[q]
    return total


@inline
def _harm(loads: np.ndarray, v: int, excess: np.ndarray, part: int, scales: np.ndarray) -> float:
    total = 0.0
    for q in range(len(scales)):
        total += min(loads[v, q], max(excess[part, q] + loads[v, q], 0)) * scales[q]
    return total


@inline
def _cost(loss: float, helped: float) -> float:
    return loss / helped if loss > 0 else loss * helped


@inline
def no_candidates(rows: int) -> tuple[np.ndarray, np.ndarray]:
    shape = rows, CANDIDATES_PER_VERTEX
    return np.full(shape, ANYWHERE, np.int16), np.full(shape, np.inf, np.float32)


@inline
def rank_targets(
    v: int,
    part: int,
    loads: np.ndarray,
    ties: np.ndarray,
    touched: np.ndarray,
    count: int,
    excess: np.ndarray,
    scales: np.ndarray,
    row: int,
    targets: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Fill a `row` with a vertex's two cheapest neighbouring targets, and its cost for any."""
    stay, freed = ties[part], _relief(loads, v, excess, part, scales)
    costs[row, 2] = _cost(stay, freed)
    for i in range(count):
        other = touched[i]
        tie, ties[other] = ties[other], 0.0
        helped = freed - _harm(loads, v, excess, other, scales)
        if other != part and helped > _NOISE:
            cost = _cost(stay - tie, helped)
            if cost < costs[row, 0]:
                targets[row, 1], costs[row, 1] = targets[row, 0], costs[row, 0]
                targets[row, 0], costs[row, 0] = other, cost
            elif cost < costs[row, 1]:
                targets[row, 1], costs[row, 1] = other, cost


@kernel
def reliefs(
    part: np.ndarray, loads: np.ndarray, excess: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    result = np.empty(len(part), np.float64)
    for v in range(len(part)):
        result[v] = _relief(loads, v, excess, part[v], scales)
    return result


@kernel
def candidate_moves(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    ghost_parts: np.ndarray,
    rows: np.ndarray,
    part: np.ndarray,
    loads: np.ndarray,
    excess: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return targets for some rows, with their loss in cut weight per overload removed."""
    ties, touched = np.zeros(len(excess), np.float64), np.empty(len(excess) + 1, np.int64)
    targets, costs = no_candidates(len(rows))
    for r in range(len(rows)):
        v = rows[r]
        count = connect(indptr[v], indptr[v + 1], columns, weights, ghost_parts, ties, touched)
        rank_targets(v, part[v], loads, ties, touched, count, excess, scales, r, targets, costs)
    return targets, costs


@kernel
def shortlist(
    order: np.ndarray, part: np.ndarray, freed: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Keep, in order, just enough vertices to free what is `wanted` from each part."""
    found = np.zeros(len(wanted), np.float64)
    kept, count = np.empty(len(order), np.int64), 0
    for v in order:
        if found[part[v]] < wanted[part[v]]:
            found[part[v]] += min(freed[v], wanted[part[v]] / 16)
            kept[count] = v
            count += 1
    return kept[:count]


@inline
def _roomiest(
    part: int, loads: np.ndarray, v: int, excess: np.ndarray, scales: np.ndarray, seed: int
) -> int:
    """Probe some parts for the one that this load harms least and then suits best."""
    best, best_harm, best_fill = part, np.inf, np.inf
    for probe in range(min(len(excess), _PROBES)):
        other = probe if len(excess) <= _PROBES else mix(probe, seed) % len(excess)
        harm, fill = _harm(loads, v, excess, other, scales), 0.0
        for q in range(len(scales)):
            fill += loads[v, q] * excess[other, q] * scales[q] * scales[q]
        if other != part and (harm < best_harm or (harm == best_harm and fill < best_fill)):
            best, best_harm, best_fill = other, harm, fill
    return best


@kernel
def accept_moves(
    order: np.ndarray,
    targets: np.ndarray,
    part: np.ndarray,
    loads: np.ndarray,
    start: np.ndarray,
    scales: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Take candidates in order for as long as they help, and return each vertex's new part."""
    excess, result = start.copy(), part.copy()
    for candidate in order:
        v, target = candidate // CANDIDATES_PER_VERTEX, int(targets[candidate])
        freed = _relief(loads, v, excess, part[v], scales)
        if result[v] != part[v] or freed == 0:
            continue
        if target == ANYWHERE:
            target = _roomiest(part[v], loads, v, excess, scales, seed + candidate)
        if target != part[v] and freed - _harm(loads, v, excess, target, scales) > _NOISE:
            result[v] = target
            for q in range(len(scales)):
                excess[part[v], q] -= loads[v, q]
                excess[target, q] += loads[v, q]
    return result
