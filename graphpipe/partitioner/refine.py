"""Improve a level's assignment in synchronous rounds, after Jet (Gilbert and others).

Moves ignore balance, and each round ends by restoring it. Rounds may make things worse,
which is how they leave local minima, so the best assignment seen is the one returned.
"""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.compiled import derive
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import ids_of
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.balance import rebalance
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import moves
from graphpipe.partitioner.level import Level, csr, share, shared
from graphpipe.partitioner.state import State, begin

_BALANCE_ROUNDS = 2
_TOLERANCE, _FINEST_TOLERANCE = 0.9, 0.6
"""The share of its ties that a vertex may propose to lose. It falls to 0 by the last round."""


@dataclass(frozen=True)
class Refined:
    assignment: Dataset
    loads: np.ndarray
    score: float
    cut: int


def refine(
    runner: Runner, level: Level, assignment: Dataset, goal: Goal, rounds: int, seed: int
) -> Refined:
    """Takes over `assignment`."""
    blocks = level.blocks
    state, loads = begin(runner, level, goal.parts, assignment)
    best = None
    for turn in range(rounds + 1):
        turn_seed = derive(seed, turn)
        state, loads = rebalance(runner, state, loads, goal, _BALANCE_ROUNDS, turn_seed)
        proposals, news = runner.dataset(blocks), runner.dataset(blocks)
        tolerance = (_FINEST_TOLERANCE if level.vertices == goal.totals[0] else _TOLERANCE) * (
            1 - (turn + 1) / max(rounds, 1)
        )
        cut = runner.total(_propose, blocks, state, tolerance, turn_seed, proposals, news)
        runner.passes += 1
        seen, before = Refined(state.own, loads, goal.score(cut, loads), cut), state
        if turn < rounds:
            state = State.new(runner, level, goal.parts)
            loads = runner.total(_confirm, blocks, before, proposals, news, turn_seed, state)
            runner.passes += 1
        drop(proposals, news, before.news)
        if best is None or seen.score < best.score:
            best, worse = seen, best
        else:
            worse = seen
        if worse:
            worse.assignment.drop()
    assert best is not None
    return best


def _propose(
    number: int, state: State, tolerance: float, seed: int, proposals: Dataset, news: Dataset
) -> int:
    block, own = state.level.data.load(number), state.own.load(number)
    ids = ids_of(number, state.level.blocks, len(own["part"]))
    parts = own["part"], shared(number, state.news)
    proposed, cut = moves.propose(
        *csr(block), ids, *parts, own["resting"], state.parts, tolerance, seed
    )
    proposals.save(number, proposal=proposed)
    share(number, block, proposed, news)
    return cut


def _confirm(
    number: int, state: State, proposals: Dataset, news: Dataset, seed: int, moved: State
) -> np.ndarray:
    block, own = state.level.data.load(number), state.own.load(number)
    ids = ids_of(number, state.level.blocks, len(own["part"]))
    parts = own["part"], shared(number, state.news)
    proposed = proposals.load(number)["proposal"], shared(number, news)
    part = moves.confirm(*csr(block), ids, block["ghosts"], *parts, *proposed, seed)
    return moved.write(number, part, own["place"], part != own["part"])
