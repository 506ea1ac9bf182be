"""Improve a level's assignment in synchronous rounds, after Jet (Gilbert and others).

Moves ignore balance, and each round starts by restoring it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Received, Sent, Summed
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.balance import rebalance
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import moves
from graphpipe.partitioner.level import Csr, Level
from graphpipe.partitioner.state import Assignment, Parts, Placed, State, begin, best_round, placed

_BALANCE_ROUNDS = 2
_TOLERANCE, _FINEST_TOLERANCE = 0.9, 0.6
"""The share of its ties that a vertex may propose to lose. It falls to 0 by the last round."""


@dataclass(frozen=True)
class Refined:
    assignment: Blocks[Assignment]
    score: float
    cut: int


class _Rule(NamedTuple):
    parts: int
    tolerance: float
    seed: int


class _Proposals(NamedTuple):
    proposal: np.ndarray


@scoped
def refine(
    runner: Runner, level: Level, assignment: Blocks[Assignment], goal: Goal, rounds: int, seed: int
) -> Refined:
    most = _FINEST_TOLERANCE if level.vertices == goal.totals[0] else _TOLERANCE

    def play(turn: int, state: State) -> tuple[float, Refined, State]:
        rule = _Rule(goal.parts, most * (1 - (turn + 1) / max(rounds, 1)), derive(seed, turn))
        state = rebalance(runner, state, goal, _BALANCE_ROUNDS, rule.seed)
        csr, own, ghosts = level.csr.each, state.own.each, state.ghosts.each
        proposals, theirs, cut = runner.run(_propose, HERE, rule, csr, own, ghosts)
        runner.passes += 1
        seen = Refined(state.own, goal.score(cut, state.loads), cut)
        if turn < rounds:
            moved = runner.run(_confirm, HERE, rule, csr, own, ghosts, proposals.each, theirs.each)
            state = State(level, *moved)
            runner.passes += 1
        return seen.score, seen, state

    return best_round(runner, begin(runner, level, goal.parts, assignment), rounds, play)


def _propose(
    block: Block, rule: _Rule, csr: Csr, own: Assignment, ghosts: Received[Parts]
) -> tuple[Kept[_Proposals], Sent[_Proposals], Summed[int]]:
    resting = np.zeros(len(own.part), bool) if own.resting is None else own.resting
    proposed, cut = moves.propose(
        *csr.arcs,
        ids=csr.ids(block),
        own=own.part,
        ghost_parts=ghosts.rows().part,
        resting=resting,
        parts=rule.parts,
        tolerance=rule.tolerance,
        seed=rule.seed,
    )
    return Kept(_Proposals(proposed)), csr.to_ghosts(_Proposals(proposed)), Summed(cut)


def _confirm(
    block: Block,
    rule: _Rule,
    csr: Csr,
    own: Assignment,
    ghosts: Received[Parts],
    proposals: _Proposals,
    ghost_proposals: Received[_Proposals],
) -> Placed:
    part = moves.confirm(
        *csr.arcs,
        ids=csr.ids(block),
        ghosts=csr.ghosts,
        own=own.part,
        ghost_parts=ghosts.rows().part,
        proposals=proposals.proposal,
        ghost_proposals=ghost_proposals.rows().proposal,
        seed=rule.seed,
    )
    return placed(csr, Assignment(part, own.place, resting=part != own.part), rule.parts)
