"""Improve a level's assignment in synchronous rounds, after Jet (Gilbert and others).

Moves ignore balance, and each round starts by restoring it.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Received, Sent, Summed
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import moves
from graphpipe.partitioner.level import Csr, Level
from graphpipe.partitioner.refinement.balance import rebalance
from graphpipe.partitioner.state import Assignment, Parts, Placed, State, begin, placed

_FIRST_SWEEP = 3
_TOLERANCE, _FINEST_TOLERANCE = 0.9, 0.6
"""The share of its ties that a vertex may propose to lose. It falls to 0 by a sweep's end."""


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
    runner: Runner,
    level: Level,
    assignment: Blocks[Assignment],
    goal: Goal,
    seed: int,
    worthwhile: float,
    rounds: int = _FIRST_SWEEP,
) -> Refined:
    """Sweep, each time for twice the `rounds`, while a sweep gains what is `worthwhile` a round.

    A sweep's early rounds may make things worse: that is how they leave local minima.
    """
    most = _FINEST_TOLERANCE if level.vertices == goal.totals[0] else _TOLERANCE
    state, csr = begin(runner, level, goal.parts, assignment), level.csr.each
    best, before, left = None, np.inf, rounds
    for turn in itertools.count():
        tolerance = most * ((left - 1) / rounds if left else 1 - 1 / (2 * rounds))
        rule = _Rule(goal.parts, tolerance, derive(seed, turn))
        state = rebalance(runner, state, goal, rule.seed, rough=True)
        current, ghosts = state.assignment.each, state.ghosts.each
        proposals, theirs, cut = runner.run(_propose, HERE, rule, csr, current, ghosts)
        runner.passes += 1
        seen = Refined(state.assignment, goal.score(cut, state.loads), cut)
        best = seen if best is None or seen.score < best.score else best
        if not turn:
            before = best.score
        if not left:
            if best.score >= before * (1 - worthwhile * rounds):
                break
            before, rounds, left = best.score, 2 * rounds, 2 * rounds
        moved = runner.run(_confirm, HERE, rule, csr, current, ghosts, proposals.each, theirs.each)
        runner.passes += 1
        state, left = State(level, *moved), left - 1
        runner.retain(state, best)
    assert best is not None
    return best


def _propose(
    block: Block, rule: _Rule, csr: Csr, assignment: Assignment, ghosts: Received[Parts]
) -> tuple[Kept[_Proposals], Sent[_Proposals], Summed[int]]:
    locked = (
        np.zeros(len(assignment.part), bool) if assignment.locked is None else assignment.locked
    )
    proposed, cut = moves.propose(
        *csr.arcs,
        ids=csr.ids(block),
        current=assignment.part,
        ghost_parts=ghosts.rows().part,
        locked=locked,
        parts=rule.parts,
        tolerance=rule.tolerance,
        seed=rule.seed,
    )
    return Kept(_Proposals(proposed)), csr.to_ghosts(_Proposals(proposed)), Summed(cut)


def _confirm(
    block: Block,
    rule: _Rule,
    csr: Csr,
    assignment: Assignment,
    ghosts: Received[Parts],
    proposals: _Proposals,
    ghost_proposals: Received[_Proposals],
) -> Placed:
    part = moves.confirm(
        *csr.arcs,
        ids=csr.ids(block),
        ghosts=csr.ghosts,
        current=assignment.part,
        ghost_parts=ghosts.rows().part,
        proposals=proposals.proposal,
        ghost_proposals=ghost_proposals.rows().proposal,
        seed=rule.seed,
    )
    return placed(
        csr, Assignment(part, assignment.place, locked=part != assignment.part), rule.parts
    )
