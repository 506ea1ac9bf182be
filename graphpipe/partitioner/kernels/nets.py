"""Score moves by their change in messages.

A net's *entries* say which parts its pins are in: `part << 5 | count`, with counts capped. As
hypernodes get them, the owner's comes first, with the net's side above its count. Most nets lie in
one part, which their hypernodes know, so their one entry travels in place of their number of
entries.

A net's *side* is that of its owner in its messages: 0 if it sends them, 1 if it receives them.
A message costs 1, plus its sender's penalty on side 0 and its receiver's on side 1.
"""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import AHEAD, inline, kernel, mix, prefetch
from graphpipe.partitioner.kernels.balance import no_candidates, rank_targets
from graphpipe.partitioner.kernels.clustering import acts

MAX_COUNT = 15
_WIDEST = 128
"""A net in more parts than this guides no move, so that time does not grow with parts."""
_ENTRENCHED = 8
"""Nor does one with this many pins in every part, which no move can take out of any."""
_SIDE_SHIFT, _PART_SHIFT = 4, 5
_INSIDE = 160
"""Stands for no entries, and is added to the entry of a net that lies in one part."""
_HOPELESS = 1.0
"""A hypernode that would lose this many messages anywhere else is not worth scoring."""
_OPTIONS = 4
_TOUCH = 1e-7
_MARGIN = 1e-3
_ROOM = 16
"""A part has room for a hypernode if it has for this many like it, since others will come too."""
_FRICTION = 0.3
"""What a vertex loses by moving, at random, per message that it owns and in the highest penalty.

Without it, all hubs would rush to the one part whose penalties are lowest.
"""


class Pins(NamedTuple):
    """What a block's hypernodes know of their nets."""

    indptr: np.ndarray
    columns: np.ndarray
    """Each hypernode's nets. One that has none cannot move."""
    lengths: np.ndarray
    """Of each net's entries."""
    entries: np.ndarray
    worth: np.ndarray
    """By `n`: what a hypernode gains from a part that holds `n` other pins of one of its nets."""
    homes: np.ndarray
    migration_cost: float
    """What a vertex gains from being in its home."""
    penalties: np.ndarray
    """By side, then part."""
    owned: np.ndarray
    """By vertex, then side: in how many parts its own nets have other pins."""
    own_nets: np.ndarray
    """By vertex: where those start among the columns."""
    roles: int


@kernel
def count_pins(
    indptr: np.ndarray,
    columns: np.ndarray,
    ghost_parts: np.ndarray,
    parts: int,
    fixed_counts: np.ndarray,
    fixed_parts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each net's number of entries, and the entries.

    Where there are pins that cannot move, each net has a count of distinct parts that hold some.
    No move empties those, so they are counted as full.
    """
    counts, touched = np.zeros(parts, np.int64), np.empty(parts + 1, np.int64)
    lengths = np.zeros(len(indptr) - 1, np.int32)
    entries, used, read = np.empty(len(columns) + len(fixed_parts), np.int32), 0, 0
    for net in range(len(lengths)):
        spread = int(fixed_counts[net]) if len(fixed_counts) else 0
        read += spread
        if indptr[net + 1] - indptr[net] + spread < 2:
            continue
        for i in range(spread):
            touched[i] = fixed_parts[read - spread + i]
            counts[touched[i]] = MAX_COUNT
        for pin in range(indptr[net], indptr[net + 1]):
            prefetch(ghost_parts, columns[min(pin + 2 * AHEAD, len(columns) - 1)])
            part = ghost_parts[columns[pin]]
            touched[spread] = part
            spread += counts[part] == 0
            counts[part] += 1
        for i in range(spread):
            entries[used + i] = touched[i] << _PART_SHIFT | min(counts[touched[i]], MAX_COUNT)
            counts[touched[i]] = 0
        lengths[net] = spread
        used += spread
    return lengths, entries[:used]


@kernel
def attribute(
    lengths: np.ndarray, entries: np.ndarray, owners: np.ndarray, sides: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return pin counts as hypernodes get them, `Pins.owned`, and the messages by side and part."""
    shown, lists = np.zeros(len(lengths), np.uint8), np.empty(len(entries), np.int32)
    owned, traffic = np.zeros((len(sides), 2), np.int32), np.zeros((2, parts), np.int64)
    net = start = used = 0
    for v in range(len(sides)):
        for role in range(sides.shape[1]):
            side, spread, mirrors = np.int64(sides[v, role]), lengths[net], 0
            everywhere = spread == parts
            for i in range(start, start + spread):
                part = entries[i] >> _PART_SHIFT
                everywhere &= entries[i] & MAX_COUNT >= _ENTRENCHED
                if part == owners[v]:
                    lists[used] = entries[i] | side << _SIDE_SHIFT
                    owned[v, side] += spread - (entries[i] & MAX_COUNT == 1)
                    traffic[side, part] += spread - 1
                else:
                    mirrors += 1
                    lists[used + mirrors] = entries[i]
                    traffic[1 - side, part] += 1
            if spread == 1:
                shown[net] = _INSIDE + lists[used] % (1 << _PART_SHIFT)
            elif spread <= _WIDEST and not everywhere:
                shown[net] = spread
                used += spread
            net, start = net + 1, start + spread
    return shown, lists[:used], owned, traffic


@inline
def _spans(lengths: np.ndarray) -> np.ndarray:
    """Put where each net's entries start above its length."""
    spans, start = np.empty(len(lengths), np.int64), 0
    for net, length in enumerate(lengths):
        spans[net] = start << 8 | length
        start += length if length < _INSIDE else 0
    return spans


@kernel
def take_lists(
    lengths: np.ndarray, entries: np.ndarray, rows: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the lengths and entries of some nets, and where the `bounds` fall among those."""
    spans, taken, ends = _spans(lengths), np.empty(len(rows), np.uint8), np.zeros_like(bounds)
    listed, count = np.empty(len(rows) + 1, np.int64), 0
    for group in range(len(bounds) - 1):
        total = ends[group]
        for i in range(bounds[group], bounds[group + 1]):
            taken[i] = listed[count] = spans[rows[i]]
            count += taken[i] < _INSIDE
            total += taken[i] * (taken[i] < _INSIDE)
        ends[group + 1] = total
    lists, used = np.empty(ends[-1], np.int32), 0
    for span in listed[:count]:
        for i in range(span & 255):
            lists[used + i] = entries[(span >> 8) + i]
        used += span & 255
    return taken, lists, ends


@inline
def _locate(pins: Pins, rows: np.ndarray) -> np.ndarray:
    """Return the span of each pin of some hypernodes. On their own, the cache misses overlap."""
    indptr, columns, spans = pins.indptr, pins.columns, _spans(pins.lengths)
    located, count = np.zeros(len(columns) + AHEAD, np.int64), 0
    for v in rows:
        for pin in range(indptr[v], indptr[v + 1]):
            located[count] = columns[pin]
            count += 1
    for i in range(count):
        prefetch(spans, located[i + AHEAD])
        located[i] = spans[located[i]]
    return located


@inline
def _connect(
    pins: Pins,
    v: int,
    counted_in: int,
    located: np.ndarray,
    at: int,
    ties: np.ndarray,
    touched: np.ndarray,
) -> int:
    """Like `moves.connect`. The hypernode's pins are located `at`."""
    indptr, columns, entries, worth = pins.indptr, pins.columns, pins.entries, pins.worth
    homes, penalties, owned = pins.homes, pins.penalties, pins.owned
    count = sends = receives = 0
    first, last, inside = np.int64(0), np.int64(-1), 0.0
    if v < len(owned):
        sends, receives, first = owned[v, 0], owned[v, 1], np.int64(pins.own_nets[v])
        last = first + pins.roles
    if v < len(homes) and homes[v] >= 0:
        touched[0], ties[homes[v]], count = homes[v], pins.migration_cost + _TOUCH, 1
    for pin in range(indptr[v], indptr[v + 1]):
        start, length = located[at] >> 8, located[at] & 255
        prefetch(entries, located[at + AHEAD // 2] >> 8)
        at += 1
        if not length:
            continue
        lead = length if length >= _INSIDE else entries[start]
        side, is_own = lead >> _SIDE_SHIFT & 1, first <= columns[pin] < last
        sends, receives = sends + side * (1 - is_own), receives + (1 - side) * (1 - is_own)
        if length >= _INSIDE:
            inside += worth[(lead & MAX_COUNT) - 1]
            continue
        fixed, mirror = (
            1.0 if is_own else 1 + penalties[side, lead >> _PART_SHIFT],
            np.uint64(1 - side),
        )
        for i in range(np.uint64(start), np.uint64(start + length)):
            part = np.uint32(entries[i] >> _PART_SHIFT)
            others = np.uint64((entries[i] & MAX_COUNT) - (part == counted_in))
            price = fixed + (
                penalties[0, part] + penalties[1, part] if is_own else penalties[mirror, part]
            )
            touched[np.uint64(count)] = part
            count += ties[part] == 0
            ties[part] += worth[others] * price + _TOUCH
    if ties[counted_in] == 0:
        touched[count], count = counted_in, count + 1
    ties[counted_in] += inside * (1 + penalties[0, counted_in] + penalties[1, counted_in])
    for i in range(count):
        part = touched[i]
        ties[part] -= sends * penalties[0, part] + receives * penalties[1, part]
    return count


@inline
def _hold(located: np.ndarray, start: int, stop: int, worth: np.ndarray, price: float) -> float:
    """Return the least that some pins lose in another part, if no message is above this `price`."""
    held = 0.0
    for pin in range(start, stop):
        length = located[pin] & 255
        held += worth[(length - 1) & MAX_COUNT] if length >= _INSIDE else -price * (length > 0)
    return held


@kernel
def choose_parts(
    pins: Pins,
    ids: np.ndarray,
    current: np.ndarray,
    loads: np.ndarray,
    prices: np.ndarray,
    excess: np.ndarray,
    seed: int,
    turn: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rank the parts for half the hypernodes, after paying the `prices` for their loads.

    Returns those that were scored, their options, best first or -1, and their ties to them. The
    last option is the best of the remaining parts that have room. The first is the new part.
    """
    ties, touched = np.zeros(len(prices), np.float64), np.empty(len(prices) + 1, np.int64)
    scores = np.empty(len(prices), np.float64)
    penalty, spreads = pins.penalties.max(), np.empty(loads.shape[1], np.float64)
    for q in range(len(spreads)):
        spreads[q] = prices[:, q].max() - prices[:, q].min()
    rows, acting = np.empty(len(current), np.int64), 0
    for v in range(len(current)):
        rows[acting] = v
        acting += pins.indptr[v + 1] > pins.indptr[v] and acts(ids[v], seed, turn)
    located, stop, scored = _locate(pins, rows[:acting]), 0, 0
    options = np.full((acting, _OPTIONS), -1, np.int16)
    values = np.zeros((acting, _OPTIONS), np.float32)
    for v in rows[:acting]:
        at, stop = stop, stop + pins.indptr[v + 1] - pins.indptr[v]
        owns = pins.owned[v, 0] + pins.owned[v, 1] if v < len(pins.owned) else 0
        lure = owns * penalty + (
            pins.migration_cost if v < len(pins.homes) and pins.homes[v] != current[v] else 0
        )
        for q in range(len(spreads)):
            lure += spreads[q] * loads[v, q]
            if len(pins.homes) and excess[current[v], q] > 0:
                lure = np.inf  # Earlier parts can be far off balance.
        if _hold(located, at, stop, pins.worth, 1 + 2 * penalty) > lure + _HOPELESS:
            continue
        count = _connect(pins, v, current[v], located, at, ties, touched)
        drag = _MARGIN + _FRICTION * penalty * owns
        for i in range(count):
            part = touched[i]
            scores[i] = ties[part]
            if part != current[v]:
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
                options[scored, option], values[scored, option] = touched[best], ties[touched[best]]
                scores[best] = -np.inf
        for i in range(count):
            ties[touched[i]] = 0.0
        rows[scored], scored = v, scored + 1
    return rows[:scored], options[:scored], values[:scored]


@kernel
def candidate_options(
    options: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    current: np.ndarray,
    loads: np.ndarray,
    excess: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """As `candidate_moves`, from the options and values that `choose_parts` gave those rows."""
    ties, touched = np.zeros(len(excess), np.float64), np.empty(_OPTIONS, np.int64)
    targets, costs = no_candidates(len(rows))
    for r, v in enumerate(rows):
        count = 0
        while count < _OPTIONS and options[r, count] >= 0:
            touched[count], ties[options[r, count]] = options[r, count], values[r, count]
            count += 1
        rank_targets(v, current[v], loads, ties, touched, count, excess, scales, r, targets, costs)
    return targets, costs


@kernel
def candidate_moves(
    pins: Pins,
    counted_in: np.ndarray,
    rows: np.ndarray,
    current: np.ndarray,
    loads: np.ndarray,
    excess: np.ndarray,
    scales: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return targets for some rows, with their cost in messages per overload removed."""
    ties, touched = np.zeros(len(excess), np.float64), np.empty(len(excess) + 1, np.int64)
    targets, costs = no_candidates(len(rows))
    located, at = _locate(pins, rows), 0
    for r, v in enumerate(rows):
        count = _connect(pins, v, counted_in[v], located, at, ties, touched)
        at += pins.indptr[v + 1] - pins.indptr[v]
        rank_targets(v, current[v], loads, ties, touched, count, excess, scales, r, targets, costs)
    return targets, costs
