"""Score moves by their change in messages.

A net's *entries* say which parts its pins are in: `count << 15 | part`, with counts capped.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.limits import PART_BITS, PART_MASK
from graphpipe.partitioner.kernels.balance import ANYWHERE, OFFERS_PER_VERTEX, rank_targets

MAX_COUNT = 15
_WIDEST = 128
"""A net in more parts than this guides no move, so that time does not grow with parts."""
_TOUCH = 1e-7
_MARGIN = 1e-3


class Pins(NamedTuple):
    """What a block's movers know of their nets."""

    indptr: np.ndarray
    columns: np.ndarray
    """Each mover's nets."""
    starts: np.ndarray
    """Of each net's entries."""
    entries: np.ndarray
    worth: np.ndarray
    """By `n`: what a mover gains from a part that holds `n` other pins of one of its nets."""
    homes: np.ndarray
    loyalty: float
    """What a vertex gains from being in its home."""


@kernel
def survey(
    indptr: np.ndarray, columns: np.ndarray, ghost_parts: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each net's number of entries, the entries, and the messages."""
    counts, touched = np.zeros(parts, np.int64), np.empty(parts + 1, np.int64)
    lengths, entries = np.zeros(len(indptr) - 1, np.uint8), np.empty(len(columns), np.int32)
    used = messages = 0
    for net in range(len(lengths)):
        spread = 0
        for pin in range(indptr[net], indptr[net + 1]):
            part = ghost_parts[columns[pin]]
            touched[spread] = part
            spread += counts[part] == 0
            counts[part] += 1
        messages += max(spread - 1, 0)
        if spread <= _WIDEST and indptr[net + 1] - indptr[net] > 1:
            lengths[net] = spread
            for i in range(spread):
                entries[used + i] = min(counts[touched[i]], MAX_COUNT) << PART_BITS | touched[i]
            used += spread
        for i in range(spread):
            counts[touched[i]] = 0
    return lengths, entries[:used], messages


@kernel
def take_lists(starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, total: int) -> np.ndarray:
    taken, used = np.empty(total, np.int32), 0
    for row in rows:
        for i in range(starts[row], starts[row + 1]):
            taken[used] = entries[i]
            used += 1
    return taken


@inline
def _connect(
    start: int,
    stop: int,
    columns: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    worth: np.ndarray,
    surveyed: int,
    home: int,
    loyalty: float,
    ties: np.ndarray,
    touched: np.ndarray,
) -> int:
    """Like `moves.connect`. The mover itself was counted in the part `surveyed`."""
    count = 0
    if home >= 0:
        touched[0], ties[home], count = home, loyalty + _TOUCH, 1
    for pin in range(start, stop):
        for i in range(starts[columns[pin]], starts[columns[pin] + 1]):
            part = entries[i] & PART_MASK
            touched[count] = part
            count += ties[part] == 0
            ties[part] += worth[(entries[i] >> PART_BITS) - (part == surveyed)] + _TOUCH
    return count


@kernel
def choose_parts(
    pins: Pins,
    ids: np.ndarray,
    own: np.ndarray,
    loads: np.ndarray,
    prices: np.ndarray,
    seed: int,
    turn: int,
) -> np.ndarray:
    """Send half the movers to their best part, after paying its `prices` for their loads."""
    indptr, columns, starts, entries, worth, homes, loyalty = pins
    ties, touched = np.zeros(len(prices), np.float64), np.empty(len(prices) + 1, np.int64)
    result = own.copy()
    for v in range(len(own)):
        if (mix(ids[v], seed + turn // 2) + turn) % 2:
            continue
        row = indptr[v], indptr[v + 1]
        home = homes[v] if v < len(homes) else -1
        count = _connect(
            *row, columns, starts, entries, worth, own[v], home, loyalty, ties, touched
        )
        best, stay, target = -np.inf, -np.inf, own[v]
        for i in range(count):
            part = touched[i]
            score, ties[part] = ties[part], 0.0
            for q in range(loads.shape[1]):
                score -= prices[part, q] * loads[v, q]
            if part == own[v]:
                stay = score
            elif score > best or (score == best and mix(part, ids[v]) < mix(target, ids[v])):
                best, target = score, part
        if best > stay + _MARGIN:
            result[v] = target
    return result


@kernel
def offer_moves(
    pins: Pins,
    surveyed: np.ndarray,
    rows: np.ndarray,
    own: np.ndarray,
    loads: np.ndarray,
    excess: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return targets for some rows, with their cost in messages per overload removed."""
    indptr, columns, starts, entries, worth, homes, loyalty = pins
    ties, touched = np.zeros(len(excess), np.float64), np.empty(len(excess) + 1, np.int64)
    targets = np.full((len(rows), OFFERS_PER_VERTEX), ANYWHERE, np.int64)
    costs = np.full((len(rows), OFFERS_PER_VERTEX), np.inf, np.float64)
    for r, v in enumerate(rows):
        row = indptr[v], indptr[v + 1]
        home = homes[v] if v < len(homes) else -1
        count = _connect(
            *row, columns, starts, entries, worth, surveyed[v], home, loyalty, ties, touched
        )
        rank_targets(own[v], loads[v], ties, touched, count, excess, scales, targets[r], costs[r])
    return targets, costs
