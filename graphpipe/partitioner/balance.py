"""Bring parts back within their limits.

Blocks offer their cheapest moves, and the driver takes them one by one against exact loads.
It never sees more than `driver_edges` vertices at a time.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from graphpipe.blocks.arrays import Arrays, joined, run_starts, sort_order
from graphpipe.blocks.compiled import derive
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import balance
from graphpipe.partitioner.level import csr, shared
from graphpipe.partitioner.state import State, copied, move

_MOST_OFFERS = 200_000
_SPARE = 3.0
"""Blocks offer this many times the overload, because some targets will have filled up."""
_ALL = 1e30


_FINAL_ROUNDS = 1000
"""Enough for a last rebalancing to stop only when no move helps."""
_MARGINS = 3
_MARGIN_ROUNDS = 20

Pricing = Callable[..., tuple[np.ndarray, np.ndarray]]
"""Gives the targets and costs of a block's candidates, as `_by_cut` does."""


def _by_cut(
    number: int, state: State, block: Arrays, *movers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return balance.offer_moves(*csr(block), shared(number, state.news), *movers)


def rebalance(
    runner: Runner,
    state: State,
    loads: np.ndarray,
    goal: Goal,
    rounds: int,
    seed: int,
    pricing: Pricing = _by_cut,
) -> tuple[State, np.ndarray]:
    """Lower the overload for at most `rounds` rounds. Takes over `state`."""
    spare = _SPARE
    for turn in range(rounds):
        if not goal.overload(loads):
            break
        excess = loads - goal.limits
        moves = _choose(
            runner, state, pricing, excess, goal.scales, spare, goal, derive(seed, turn)
        )
        if len(moves[0]):
            before = state
            state, loads = move(runner, state, *moves)
            before.drop()
        elif spare == _ALL:
            break
        else:
            spare = _ALL
    return state, loads


def balance_fully(
    runner: Runner, state: State, loads: np.ndarray, goal: Goal, pricing: Pricing = _by_cut
) -> tuple[State, np.ndarray]:
    """Rebalance for as long as anything helps, and leave no part empty. Takes over `state`.

    Where every part is full in one quantity or another, an excess smaller than one vertex's
    usual load is not worth a move. Aiming that far below the limit clears it.
    """
    state, loads = rebalance(runner, state, loads, goal, _FINAL_ROUNDS, goal.seed, pricing)
    for attempt in range(_MARGINS):
        if not goal.overload(loads):
            break
        # In each quantity, what weighs as much as one unit of the scarcest.
        usual = np.array(goal.totals) // min(total for total in goal.totals if total)
        firm = dataclasses.replace(goal, margins=tuple((2**attempt * (usual - 1)).clip(0).tolist()))
        copy = copied(runner, state)
        tried = rebalance(runner, *copy, firm, _MARGIN_ROUNDS, derive(goal.seed, attempt), pricing)
        if goal.overload(tried[1]) < goal.overload(loads):
            (state, loads), tried = tried, (state, loads)
        tried[0].drop()
    return fill_empty_parts(runner, state, loads)


def _choose(
    runner: Runner,
    state: State,
    pricing: Pricing,
    excess: np.ndarray,
    scales: np.ndarray,
    spare: float,
    goal: Goal,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids that should move, and where to."""
    blocks = state.level.blocks
    most = max(1, min(goal.driver_edges, _MOST_OFFERS) // blocks)
    wanted = np.maximum(excess, 0) @ scales * spare / blocks
    offers = joined(runner.run(_offer, blocks, state, pricing, excess, scales, wanted, most))
    runner.passes += 1
    costs = offers["cost"].ravel()
    order = _ascending(costs)[: np.isfinite(costs).sum()]
    moves = offers["target"].ravel(), offers["part"], offers["loads"]
    parts = balance.settle(order, *moves, excess, scales, seed)
    moving = parts != offers["part"]
    return offers["id"][moving], parts[moving]


def _ascending(costs: np.ndarray) -> np.ndarray:
    bits = costs.astype(np.float32).view(np.int32).astype(np.int64)
    return sort_order(np.where(bits < 0, -1 - bits, bits + 2**31))


def _offer(
    number: int,
    state: State,
    pricing: Pricing,
    excess: np.ndarray,
    scales: np.ndarray,
    wanted: np.ndarray,
    most: int,
) -> Arrays:
    block, own = state.level.data.load(number), state.own.load(number)["part"]
    freed = balance.reliefs(own, block["loads"], excess, scales)
    rows = np.flatnonzero(freed)
    targets, costs = pricing(number, state, block, rows, own, block["loads"], excess, scales)
    order = _ascending(np.minimum(costs[:, 0], costs[:, -1]))
    kept = balance.shortlist(order, own[rows], freed[rows], wanted)[:most]
    return {
        "id": rows[kept] * state.level.blocks + number,
        "part": own[rows[kept]],
        "loads": block["loads"][rows[kept]],
        "target": targets[kept],
        "cost": costs[kept],
    }


def fill_empty_parts(runner: Runner, state: State, loads: np.ndarray) -> tuple[State, np.ndarray]:
    """Give each empty part one loosely tied vertex from the fullest. Takes over `state`."""
    while len(empty := np.flatnonzero(loads[:, 0] == 0)):
        donors = np.argsort(-loads[:, 0], kind="stable")[: len(empty)]
        donors = donors[loads[donors, 0] > 1]
        offers = joined(runner.run(_loosest, state.level.blocks, state, donors))
        ids = offers["id"][_first_of_each(offers["part"], offers["volume"])]
        before = state
        state, loads = move(runner, state, ids, empty[: len(ids)])
        before.drop()
    return state, loads


def _first_of_each(parts: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    order = sort_order(parts, volumes)
    return order[run_starts(parts[order])]


def _loosest(number: int, state: State, donors: np.ndarray) -> Arrays:
    own, volume = state.own.load(number)["part"], (block := state.level.data.load(number))["volume"]
    rows = np.flatnonzero(np.isin(own, donors) & (block["loads"][:, 0] > 0))
    rows = rows[_first_of_each(own[rows], volume[rows])]
    return {"id": rows * state.level.blocks + number, "part": own[rows], "volume": volume[rows]}
