"""Choose moves between parts by their gain in cut weight.

Only the parts that a vertex's neighbours are in are touched, so time does not grow with parts.
A *proposal* is an int32: a rank by gain above the target part, or -1 for none.
"""

import math

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.limits import PART_BITS, PART_MASK

_RANK_ZERO = 1 << 15
_RANKS_PER_DOUBLING = 512


@inline
def connect(
    start: int,
    stop: int,
    columns: np.ndarray,
    weights: np.ndarray,
    ghost_parts: np.ndarray,
    ties: np.ndarray,
    touched: np.ndarray,
) -> int:
    """Add a row's weights to `ties` by part, and return how many parts it `touched`.

    The caller zeroes the ties of those parts.
    """
    count = 0
    for arc in range(start, stop):
        part = ghost_parts[columns[arc]]
        touched[count] = part
        count += ties[part] == 0
        ties[part] += weights[arc]
    return count


@inline
def proposal(target: int, gain: float) -> int:
    rank = int(_RANKS_PER_DOUBLING * math.log2(1 + abs(gain)))
    return (_RANK_ZERO + rank if gain >= 0 else _RANK_ZERO - rank) << PART_BITS | target


@kernel
def propose(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    ids: np.ndarray,
    current: np.ndarray,
    ghost_parts: np.ndarray,
    locked: np.ndarray,
    parts: int,
    tolerance: float,
    seed: int,
) -> tuple[np.ndarray, int]:
    """Propose each vertex's best other part, even at a small loss. Also return the cut."""
    ties, touched = np.zeros(parts, np.float64), np.empty(parts + 1, np.int64)
    proposals = np.full(len(current), -1, np.int32)
    cut = 0
    for v in range(len(current)):
        count = connect(indptr[v], indptr[v + 1], columns, weights, ghost_parts, ties, touched)
        stay, best, target = ties[current[v]], 0.0, -1
        for i in range(count):
            part = touched[i]
            tie, ties[part] = ties[part], 0.0
            if part != current[v]:
                cut += int(tie)
                if tie > best or (
                    tie == best and mix(part, seed + ids[v]) < mix(target, seed + ids[v])
                ):
                    best, target = tie, part
        if target >= 0 and not locked[v] and stay - best <= tolerance * stay:
            proposals[v] = proposal(target, best - stay)
    return proposals, cut


@kernel
def confirm(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    ids: np.ndarray,
    ghosts: np.ndarray,
    current: np.ndarray,
    ghost_parts: np.ndarray,
    proposals: np.ndarray,
    ghost_proposals: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Make the moves that lose nothing if all better-ranked neighbours move too."""
    result = np.empty(len(current), np.int16)
    for v in range(len(current)):
        result[v] = current[v]
        if proposals[v] < 0:
            continue
        rank, target, gain = proposals[v] >> PART_BITS, proposals[v] & PART_MASK, 0.0
        for arc in range(indptr[v], indptr[v + 1]):
            ghost = columns[arc]
            part, other = ghost_parts[ghost], ghost_proposals[ghost] >> PART_BITS
            if other > rank or (other == rank and mix(ghosts[ghost], seed) < mix(ids[v], seed)):
                part = ghost_proposals[ghost] & PART_MASK
            gain += weights[arc] * (np.int64(part == target) - np.int64(part == current[v]))
        if gain >= 0:
            result[v] = target
    return result
