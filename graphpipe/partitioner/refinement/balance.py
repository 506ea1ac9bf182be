"""Bring parts back within their limits.

Blocks offer their cheapest moves to *balancers*: tasks that take them one by one against exact
loads. There are as many as the overload needs. Each gets an even sample of the candidates, and an
equal share of every part's excess or room, so together they fill no part beyond it.
"""

import dataclasses
from typing import NamedTuple, Protocol

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.arrays.ops import run_starts, sort_order
from graphpipe.blocks.exchange import HERE, Block, Received, Sent, Summed, send
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import balance
from graphpipe.partitioner.level import Csr
from graphpipe.partitioner.state import Assignment, Moves, Parts, State, move, send_moves

_CANDIDATES_PER_BALANCER = 1_000_000
_SPARE = 3.0
"""Blocks offer this many times the overload, because some targets will have filled up."""
_ALL = 1e30
_FINAL_ROUNDS = 1000
"""Enough for a last rebalancing to stop only when no move helps."""
_ROUGH = 1e-3
"""The overload, in mean parts per part, that may be left to the next round of refinement."""
_STUCK = 0.7
"""So may any, once a round of rebalancing leaves this share of it."""
_MARGINS = 3
_MARGIN_ROUNDS = 20


class Overload(NamedTuple):
    excess: np.ndarray
    """Each part's load minus its limit, by quantity."""
    scales: np.ndarray


class Priced(NamedTuple):
    """The rows that can move and whose parts are overfull."""

    rows: np.ndarray
    freed: np.ndarray
    targets: np.ndarray
    costs: np.ndarray


def overfull(csr: Csr, current: np.ndarray, overload: Overload) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose moves would lower the overload, and by how much."""
    freed = balance.reliefs(current, csr.loads, *overload)
    return np.flatnonzero(freed), freed[freed != 0]


class Pricing(Protocol):
    """What a block knows of the cost of moves. As a step's argument, it is a `NamedTuple`."""

    @property
    def reads_arcs(self) -> bool: ...

    def candidates(self, csr: Csr, current: np.ndarray, overload: Overload) -> Priced: ...


class _ByCut(NamedTuple):
    ghosts: Received[Parts]

    @property
    def reads_arcs(self) -> bool:
        return True

    def candidates(self, csr: Csr, current: np.ndarray, overload: Overload) -> Priced:
        (rows, freed), ghost_parts = overfull(csr, current, overload), self.ghosts.rows().part
        priced = balance.candidate_moves(
            *csr.arcs, ghost_parts, rows, current, csr.loads, *overload
        )
        return Priced(rows, freed, *priced)


class _Call(NamedTuple):
    """For candidates."""

    wanted: np.ndarray
    """How much one block should offer to take off each part."""
    most: int
    balancers: int


class _Candidates(NamedTuple):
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
    runner: Runner,
    state: State,
    goal: Goal,
    seed: int,
    pricing: Pricing | None = None,
    rounds: int = _FINAL_ROUNDS,
    rough: bool = False,
) -> State:
    """Lower the overload while that helps. By default, moves are priced by the cut.

    Between rounds of refinement a `rough` balance will do.
    """
    level, spare = state.level, _SPARE
    for turn in range(rounds):
        if not (before := goal.overload(state.loads)):
            break
        prices = pricing or _ByCut(state.ghosts.each)
        overload = Overload(state.loads - goal.limits, goal.scales)
        balancers = 1 + int(
            _SPARE * before / goal.parts * level.vertices / _CANDIDATES_PER_BALANCER
        )
        call = _Call(
            wanted=np.maximum(overload.excess, 0) @ overload.scales * spare / level.blocks,
            most=-(-balancers * _CANDIDATES_PER_BALANCER // level.blocks),
            balancers=balancers,
        )
        csr = level.without_ghosts if prices.reads_arcs else level.csr.only("loads")
        current = state.assignment.each
        candidates, offered = runner.run(_propose, HERE, csr, current, prices, overload, call)
        runner.passes += prices.reads_arcs
        with runner.nearby(balancers == 1 and offered <= goal.driver_edges):
            moves, count = runner.run(
                _accept, HERE, candidates.each, overload, level.blocks, derive(seed, turn)
            )
        if count:
            runner.retain(state := move(runner, state, moves))
        elif spare == _ALL:
            break
        else:
            spare = _ALL
        if rough and not _ROUGH * goal.parts < goal.overload(state.loads) < _STUCK * before:
            break
    return state


@scoped
def balance_fully(
    runner: Runner, state: State, goal: Goal, pricing: Pricing | None = None
) -> State:
    """Rebalance for as long as anything helps, and leave no part empty.

    Where every part is full in one quantity or another, an excess smaller than one vertex's
    usual load is not worth a move. Aiming that far below the limit clears it.
    """
    state = rebalance(runner, state, goal, goal.seed, pricing)
    for attempt in range(_MARGINS):
        if not goal.overload(state.loads):
            break
        # In each quantity, what weighs as much as one unit of the scarcest.
        usual = np.array(goal.totals) // min(total for total in goal.totals if total)
        firm = dataclasses.replace(goal, margins=tuple((2**attempt * (usual - 1)).clip(0).tolist()))
        tried = rebalance(runner, state, firm, derive(goal.seed, attempt), pricing, _MARGIN_ROUNDS)
        if goal.overload(tried.loads) < goal.overload(state.loads):
            state = tried
        runner.retain(state)
    return fill_empty_parts(runner, state)


def _ascending(costs: np.ndarray) -> np.ndarray:
    bits = costs.astype(np.float32).view(np.int32).astype(np.int64)
    return sort_order(np.where(bits < 0, -1 - bits, bits + 2**31))


def _propose(
    block: Block,
    csr: Csr,
    assignment: Assignment,
    pricing: Pricing,
    overload: Overload,
    call: _Call,
) -> tuple[Sent[_Candidates], Summed[int]]:
    rows, freed, targets, costs = pricing.candidates(csr, assignment.part, overload)
    order = _ascending(np.minimum(costs[:, 0], costs[:, -1]))
    kept = balance.shortlist(order, assignment.part[rows], freed, call.wanted)[: call.most]
    rows = rows[kept]
    ids = rows * block.blocks + block.number
    candidates = _Candidates(
        ids, assignment.part[rows], csr.loads[rows], targets[kept], costs[kept]
    )
    to = (np.arange(len(rows)) + block.number) % call.balancers
    return send(to, call.balancers, candidates), Summed(len(rows))


def _accept(
    balancer: Block, inbox: Received[_Candidates], overload: Overload, blocks: int, seed: int
) -> tuple[Sent[Moves], Summed[int]]:
    candidates, (excess, scales) = inbox.rows(), overload
    rounding = (balancer.number + np.arange(len(excess))[:, None]) % balancer.blocks
    share = (excess + rounding) // balancer.blocks
    costs = candidates.cost.ravel()
    order = _ascending(costs)[: np.isfinite(costs).sum()]
    parts = balance.accept_moves(
        order, candidates.target.ravel(), candidates.part, candidates.loads, share, scales, seed
    )
    moving = np.flatnonzero(parts != candidates.part)
    return send_moves(candidates.id[moving], parts[moving], blocks), Summed(len(moving))


@scoped
def fill_empty_parts(runner: Runner, state: State) -> State:
    """Give each empty part one loosely tied vertex from the fullest."""
    while len(empty := np.flatnonzero((counts := state.loads[:, 0]) == 0)):
        donors = np.argsort(-counts, kind="stable")[: len(empty)]
        donors = donors[counts[donors] > 1]
        heirs = np.full(state.parts, -1, np.int16)
        heirs[donors] = empty[: len(donors)]
        loose = runner.run(
            _propose_loosest, HERE, state.level.without_arcs, state.assignment.each, heirs
        )
        moves = runner.run(_give_loosest, HERE, loose.each, heirs)
        runner.retain(state := move(runner, state, moves))
    return state


def _first_of_each(parts: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    order = sort_order(parts, volumes)
    return order[run_starts(parts[order])]


def _propose_loosest(
    block: Block, csr: Csr, assignment: Assignment, heirs: np.ndarray
) -> Sent[_Loose]:
    rows = np.flatnonzero((heirs[assignment.part] >= 0) & (csr.loads[:, 0] > 0))
    rows = rows[_first_of_each(assignment.part[rows], csr.volume[rows])]
    loose = _Loose(rows * block.blocks + block.number, assignment.part[rows], csr.volume[rows])
    return send(loose.part.astype(np.int64) % block.blocks, block.blocks, loose)


def _give_loosest(block: Block, inbox: Received[_Loose], heirs: np.ndarray) -> Sent[Moves]:
    loose = inbox.rows()
    rows = _first_of_each(loose.part, loose.volume)
    return send_moves(loose.id[rows], heirs[loose.part[rows]], block.blocks)
