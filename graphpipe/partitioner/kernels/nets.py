"""Score moves by their change in messages.

A net's *entries* say which parts its pins are in: `count << 15 | part`, with counts capped.
As movers get them, the owner's comes first, with the net's side above its count.

A net's *side* is that of its owner in its messages: 0 if it sends them, 1 if it receives them.
A message costs 1, plus its sender's toll on side 0 and its receiver's on side 1.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import inline, kernel, mix
from graphpipe.limits import PART_BITS, PART_MASK
from graphpipe.partitioner.kernels.balance import no_offers, rank_targets

MAX_COUNT = 15
_WIDEST = 128
"""A net in more parts than this guides no move, so that time does not grow with parts."""
_ENTRENCHED = 8
"""Nor does one with this many pins in every part, which no move can take out of any."""
_SIDE_SHIFT = PART_BITS + MAX_COUNT.bit_length()
_OPTIONS = 4
_TOUCH = 1e-7
_MARGIN = 1e-3
_ROOM = 16
"""A part has room for a mover if it has for this many like it, since others will come too."""
_FRICTION = 0.3
"""What a vertex loses by moving, at random, per message that it owns and in the highest toll.

Without it, all hubs would rush to the one part whose tolls are lowest.
"""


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
    tolls: np.ndarray
    """By side, then part."""
    owned: np.ndarray
    """By vertex, then side: in how many parts its own nets have other pins."""
    own_nets: int
    """Where those start among the columns."""
    roles: int


@kernel
def survey(
    indptr: np.ndarray, columns: np.ndarray, ghost_parts: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each net's number of entries, and the entries."""
    counts, touched = np.zeros(parts, np.int64), np.empty(parts + 1, np.int64)
    lengths, entries = np.zeros(len(indptr) - 1, np.int32), np.empty(len(columns), np.int32)
    used = 0
    for net in range(len(lengths)):
        if indptr[net + 1] - indptr[net] < 2:
            continue
        spread = 0
        for pin in range(indptr[net], indptr[net + 1]):
            part = ghost_parts[columns[pin]]
            touched[spread] = part
            spread += counts[part] == 0
            counts[part] += 1
        for i in range(spread):
            entries[used + i] = min(counts[touched[i]], MAX_COUNT) << PART_BITS | touched[i]
            counts[touched[i]] = 0
        lengths[net] = spread
        used += spread
    return lengths, entries[:used]


@kernel
def attribute(
    lengths: np.ndarray, entries: np.ndarray, owners: np.ndarray, sides: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return a survey as movers get it, `Pins.owned`, and the messages by side and part."""
    shown, lists = np.zeros(len(lengths), np.uint8), np.empty(len(entries), np.int32)
    owned, traffic = np.zeros((len(sides), 2), np.int32), np.zeros((2, parts), np.int64)
    net = start = used = 0
    for v in range(len(sides)):
        for role in range(sides.shape[1]):
            side, spread, mirrors = np.int64(sides[v, role]), lengths[net], 0
            everywhere = spread == parts
            for i in range(start, start + spread):
                part = entries[i] & PART_MASK
                everywhere &= entries[i] >> PART_BITS >= _ENTRENCHED
                if part == owners[v]:
                    lists[used] = entries[i] | side << _SIDE_SHIFT
                    owned[v, side] += spread - (entries[i] >> PART_BITS == 1)
                    traffic[side, part] += spread - 1
                else:
                    mirrors += 1
                    lists[used + mirrors] = entries[i]
                    traffic[1 - side, part] += 1
            if spread <= _WIDEST and not everywhere:
                shown[net] = spread
                used += spread
            net, start = net + 1, start + spread
    return shown, lists[:used], owned, traffic


@kernel
def take_lists(starts: np.ndarray, entries: np.ndarray, rows: np.ndarray, total: int) -> np.ndarray:
    taken, used = np.empty(total, np.int32), 0
    for row in rows:
        for i in range(starts[row], starts[row + 1]):
            taken[used] = entries[i]
            used += 1
    return taken


@inline
def _connect(pins: Pins, v: int, surveyed: int, ties: np.ndarray, touched: np.ndarray) -> int:
    """Like `moves.connect`. The mover itself was counted in the part `surveyed`."""
    indptr, columns, starts, entries, worth, homes, loyalty, tolls, owned, own_nets, roles = pins
    count = sends = receives = 0
    first, last = own_nets + v * roles, -1
    if v < len(owned):
        sends, receives, last = owned[v, 0], owned[v, 1], first + roles
    if v < len(homes) and homes[v] >= 0:
        touched[0], ties[homes[v]], count = homes[v], loyalty + _TOUCH, 1
    for pin in range(indptr[v], indptr[v + 1]):
        net = columns[pin]
        start, stop = starts[net], starts[net + 1]
        if start == stop:
            continue
        side, is_own = entries[start] >> _SIDE_SHIFT, first <= net < last
        fixed = 1.0
        if not is_own:
            fixed += tolls[side, entries[start] & PART_MASK]
            sends, receives = sends + side, receives + 1 - side
        mirror = np.uint64(1 - side)
        for i in range(np.uint64(start), np.uint64(stop)):
            part = entries[i] & PART_MASK
            others = np.uint64((entries[i] >> PART_BITS & MAX_COUNT) - (part == surveyed))
            price = fixed + (tolls[0, part] + tolls[1, part] if is_own else tolls[mirror, part])
            touched[np.uint64(count)] = part
            count += ties[part] == 0
            ties[part] += worth[others] * price + _TOUCH
    if ties[surveyed] == 0:
        touched[count], count = surveyed, count + 1
    for i in range(count):
        part = touched[i]
        ties[part] -= sends * tolls[0, part] + receives * tolls[1, part]
    return count


@kernel
def choose_parts(
    pins: Pins,
    ids: np.ndarray,
    own: np.ndarray,
    loads: np.ndarray,
    prices: np.ndarray,
    excess: np.ndarray,
    seed: int,
    turn: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Rank the parts for half the movers, after paying the `prices` for their loads.

    Returns each mover's options, best first or -1, and its ties to them. The last option is the
    best of the remaining parts that have room. The first is the mover's new part.
    """
    ties, touched = np.zeros(len(prices), np.float64), np.empty(len(prices) + 1, np.int64)
    options = np.full((len(own), _OPTIONS), -1, np.int16)
    values, scores = np.zeros((len(own), _OPTIONS), np.float32), np.empty(len(prices), np.float64)
    friction = _FRICTION * pins.tolls.max()
    for v in range(len(own)):
        if (mix(ids[v], seed + turn // 2) + turn) % 2:
            continue
        count = _connect(pins, v, own[v], ties, touched)
        drag = _MARGIN
        if v < len(pins.owned):
            drag += friction * (pins.owned[v, 0] + pins.owned[v, 1])
        for i in range(count):
            part = touched[i]
            scores[i] = ties[part]
            if part != own[v]:
                scores[i] -= drag * (0.3 + (mix(part, ids[v] + seed * turn) & 1023) / 1024)
            for q in range(loads.shape[1]):
                scores[i] -= prices[part, q] * loads[v, q]
        for option in range(min(_OPTIONS, count)):
            best, score = -1, -np.inf
            for i in range(count):
                if scores[i] > score:
                    fits = True
                    for q in range(loads.shape[1] if option == _OPTIONS - 1 else 0):
                        fits &= excess[touched[i], q] + _ROOM * loads[v, q] <= 0
                    if fits:
                        best, score = i, scores[i]
            if best >= 0:
                options[v, option], values[v, option] = touched[best], ties[touched[best]]
                scores[best] = -np.inf
        for i in range(count):
            ties[touched[i]] = 0.0
    return options, values


@kernel
def offer_options(
    options: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    own: np.ndarray,
    loads: np.ndarray,
    excess: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """As `offer_moves`, from what `choose_parts` returned. Movers that sat out offer nothing."""
    ties, touched = np.zeros(len(excess), np.float64), np.empty(_OPTIONS, np.int64)
    targets, costs = no_offers(len(rows))
    for r, v in enumerate(rows):
        count = 0
        while count < _OPTIONS and options[v, count] >= 0:
            touched[count], ties[options[v, count]] = options[v, count], values[v, count]
            count += 1
        if count:
            rank_targets(v, own[v], loads, ties, touched, count, excess, scales, r, targets, costs)
    return targets, costs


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
    ties, touched = np.zeros(len(excess), np.float64), np.empty(len(excess) + 1, np.int64)
    targets, costs = no_offers(len(rows))
    for r, v in enumerate(rows):
        count = _connect(pins, v, surveyed[v], ties, touched)
        rank_targets(v, own[v], loads, ties, touched, count, excess, scales, r, targets, costs)
    return targets, costs
