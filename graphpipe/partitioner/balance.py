"""Bring parts back within their limits.

Blocks offer their cheapest moves, and the driver takes them one by one against exact loads.
It never sees more than `driver_edges` vertices at a time.
"""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.arrays.ops import run_starts, sort_order
from graphpipe.blocks.exchange import HERE, Block, Listed, Received
from graphpipe.blocks.records import joined
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import balance
from graphpipe.partitioner.level import Csr
from graphpipe.partitioner.state import Assignment, Parts, State, move

_MOST_OFFERS = 200_000
_SPARE = 3.0
"""Blocks offer this many times the overload, because some targets will have filled up."""
_ALL = 1e30
_FINAL_ROUNDS = 1000
"""Enough for a last rebalancing to stop only when no move helps."""
_MARGINS = 3
_MARGIN_ROUNDS = 20


class Overload(NamedTuple):
    excess: np.ndarray
    """Each part's load minus its limit, by quantity."""
    scales: np.ndarray


class Pricing(Protocol):
    """What a block knows of the cost of moves. As a step's argument, it is a `NamedTuple`."""

    def offers(
        self, csr: Csr, rows: np.ndarray, own: np.ndarray, overload: Overload
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and the costs of some rows."""


class _ByCut(NamedTuple):
    ghosts: Received[Parts]

    def offers(
        self, csr: Csr, rows: np.ndarray, own: np.ndarray, overload: Overload
    ) -> tuple[np.ndarray, np.ndarray]:
        ghost_parts = self.ghosts.rows().part
        return balance.offer_moves(*csr.arcs, ghost_parts, rows, own, csr.loads, *overload)


class _Offers(NamedTuple):
    id: np.ndarray
    part: np.ndarray
    loads: np.ndarray
    target: np.ndarray
    cost: np.ndarray


class _Loose(NamedTuple):
    id: np.ndarray
    part: np.ndarray
    volume: np.ndarray


@scoped
def rebalance(
    runner: Runner, state: State, goal: Goal, rounds: int, seed: int, pricing: Pricing | None = None
) -> State:
    """Lower the overload for at most `rounds` rounds. By default, moves are priced by the cut."""
    spare = _SPARE
    for turn in range(rounds):
        if not goal.overload(state.loads):
            break
        prices = pricing or _ByCut(state.ghosts.each)
        ids, targets = _choose(runner, state, prices, spare, goal, derive(seed, turn))
        if len(ids):
            runner.retain(state := move(runner, state, ids, targets))
        elif spare == _ALL:
            break
        else:
            spare = _ALL
    return state


@scoped
def balance_fully(
    runner: Runner, state: State, goal: Goal, pricing: Pricing | None = None
) -> State:
    """Rebalance for as long as anything helps, and leave no part empty.

    Where every part is full in one quantity or another, an excess smaller than one vertex's
    usual load is not worth a move. Aiming that far below the limit clears it.
    """
    state = rebalance(runner, state, goal, _FINAL_ROUNDS, goal.seed, pricing)
    for attempt in range(_MARGINS):
        if not goal.overload(state.loads):
            break
        # In each quantity, what weighs as much as one unit of the scarcest.
        usual = np.array(goal.totals) // min(total for total in goal.totals if total)
        firm = dataclasses.replace(goal, margins=tuple((2**attempt * (usual - 1)).clip(0).tolist()))
        tried = rebalance(runner, state, firm, _MARGIN_ROUNDS, derive(goal.seed, attempt), pricing)
        if goal.overload(tried.loads) < goal.overload(state.loads):
            state = tried
        runner.retain(state)
    return fill_empty_parts(runner, state)


def _choose(
    runner: Runner, state: State, pricing: Pricing, spare: float, goal: Goal, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids that should move, and where to."""
    level, overload = state.level, Overload(state.loads - goal.limits, goal.scales)
    most = max(1, min(goal.driver_edges, _MOST_OFFERS) // level.blocks)
    wanted = np.maximum(overload.excess, 0) @ overload.scales * spare / level.blocks
    offers = joined(
        runner.run(_offer, HERE, level.csr.each, state.own.each, pricing, overload, wanted, most)
    )
    runner.passes += 1
    costs = offers.cost.ravel()
    order = _ascending(costs)[: np.isfinite(costs).sum()]
    parts = balance.settle(order, offers.target.ravel(), offers.part, offers.loads, *overload, seed)
    moving = parts != offers.part
    return offers.id[moving], parts[moving]


def _ascending(costs: np.ndarray) -> np.ndarray:
    bits = costs.astype(np.float32).view(np.int32).astype(np.int64)
    return sort_order(np.where(bits < 0, -1 - bits, bits + 2**31))


def _offer(
    block: Block,
    csr: Csr,
    own: Assignment,
    pricing: Pricing,
    overload: Overload,
    wanted: np.ndarray,
    most: int,
) -> Listed[_Offers]:
    freed = balance.reliefs(own.part, csr.loads, *overload)
    rows = np.flatnonzero(freed)
    targets, costs = pricing.offers(csr, rows, own.part, overload)
    order = _ascending(np.minimum(costs[:, 0], costs[:, -1]))
    kept = balance.shortlist(order, own.part[rows], freed[rows], wanted)[:most]
    rows = rows[kept]
    ids = rows * block.blocks + block.number
    return Listed(_Offers(ids, own.part[rows], csr.loads[rows], targets[kept], costs[kept]))


@scoped
def fill_empty_parts(runner: Runner, state: State) -> State:
    """Give each empty part one loosely tied vertex from the fullest."""
    while len(empty := np.flatnonzero((counts := state.loads[:, 0]) == 0)):
        donors = np.argsort(-counts, kind="stable")[: len(empty)]
        donors = donors[counts[donors] > 1]
        loose = joined(runner.run(_loosest, HERE, state.level.csr.each, state.own.each, donors))
        ids = loose.id[_first_of_each(loose.part, loose.volume)]
        runner.retain(state := move(runner, state, ids, empty[: len(ids)]))
    return state


def _first_of_each(parts: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    order = sort_order(parts, volumes)
    return order[run_starts(parts[order])]


def _loosest(block: Block, csr: Csr, own: Assignment, donors: np.ndarray) -> Listed[_Loose]:
    rows = np.flatnonzero(np.isin(own.part, donors) & (csr.loads[:, 0] > 0))
    rows = rows[_first_of_each(own.part[rows], csr.volume[rows])]
    return Listed(_Loose(rows * block.blocks + block.number, own.part[rows], csr.volume[rows]))
