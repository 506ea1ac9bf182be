"""Bring parts back within their limits.

Blocks offer their cheapest moves, and the driver takes them one by one against exact loads.
It never sees more than `driver_edges` vertices at a time.
"""

import numpy as np

from graphpipe.blocks.arrays import Arrays, joined, run_starts, sort_order
from graphpipe.blocks.compiled import derive
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import balance
from graphpipe.partitioner.level import csr, shared
from graphpipe.partitioner.state import State, move

_MOST_OFFERS = 200_000
_SPARE = 3.0
"""Blocks offer this many times the overload, because some targets will have filled up."""


def rebalance(
    runner: Runner, state: State, loads: np.ndarray, goal: Goal, rounds: int, seed: int
) -> tuple[State, np.ndarray]:
    """Lower the overload for at most `rounds` rounds. Takes over `state`."""
    blocks, spare = state.level.blocks, _SPARE
    most = max(1, min(goal.driver_edges, _MOST_OFFERS) // blocks)
    for turn in range(rounds):
        if not goal.overload(loads):
            break
        excess = loads - goal.limits
        wanted = np.maximum(excess, 0) @ goal.scales * spare / blocks
        offers = joined(runner.run(_offer, blocks, state, excess, goal.scales, wanted, most))
        runner.passes += 1
        costs = offers["cost"].ravel()
        order = _ascending(costs)[: np.isfinite(costs).sum()]
        moves = (offers["target"].ravel(), offers["part"], offers["loads"])
        parts = balance.settle(order, *moves, excess, goal.scales, derive(seed, turn))
        moving = parts != offers["part"]
        if moving.any():
            before = state
            state, loads = move(runner, state, offers["id"][moving], parts[moving])
            before.drop()
        elif spare == np.finfo(np.float32).max:
            break
        else:
            spare = float(np.finfo(np.float32).max)
    return state, loads


def _ascending(costs: np.ndarray) -> np.ndarray:
    bits = costs.astype(np.float32).view(np.int32).astype(np.int64)
    return sort_order(np.where(bits < 0, -1 - bits, bits + 2**31))


def _offer(
    number: int, state: State, excess: np.ndarray, scales: np.ndarray, wanted: np.ndarray, most: int
) -> Arrays:
    block, own = state.level.data.load(number), state.own.load(number)["part"]
    freed = balance.reliefs(own, block["loads"], excess, scales)
    rows = np.flatnonzero(freed)
    targets, costs = balance.offer_moves(
        *csr(block), shared(number, state.news), rows, own, block["loads"], excess, scales
    )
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
    own, volume = state.own.load(number)["part"], state.level.data.load(number)["volume"]
    rows = np.flatnonzero(np.isin(own, donors))
    rows = rows[_first_of_each(own[rows], volume[rows])]
    return {"id": rows * state.level.blocks + number, "part": own[rows], "volume": volume[rows]}
