"""An assignment of one level's vertices while it is being improved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from graphpipe.arrays.ops import sum_by
from graphpipe.blocks.exchange import Blocks, Kept, Received, Sent, Summed, send
from graphpipe.blocks.packed import locate
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.level import Csr, Level

T = TypeVar("T")


class Assignment(NamedTuple):
    part: np.ndarray
    place: np.ndarray
    """Orders the vertices within their part."""
    resting: np.ndarray | None = None
    """Marks those that have just moved, and so sit out a round."""


class Parts(NamedTuple):
    part: np.ndarray


class _Moves(NamedTuple):
    position: np.ndarray
    part: np.ndarray


@dataclass(frozen=True)
class State:
    level: Level
    own: Blocks[Assignment]
    ghosts: Blocks[Received[Parts]]
    loads: np.ndarray
    """By part, then quantity."""

    @property
    def parts(self) -> int:
        return len(self.loads)


Placed = tuple[Kept[Assignment], Sent[Parts], Summed[np.ndarray]]
"""What a step returns to make a `State` of a level."""


def placed(csr: Csr, own: Assignment, parts: int) -> Placed:
    return Kept(own), csr.to_ghosts(Parts(own.part)), Summed(sum_by(own.part, csr.loads, parts))


def begin(runner: Runner, level: Level, parts: int, assignment: Blocks[Assignment]) -> State:
    return State(level, *runner.run(_begin, level.csr.each, assignment.each, parts))


def _begin(csr: Csr, own: Assignment, parts: int) -> Placed:
    return placed(csr, own._replace(resting=None), parts)


@scoped
def move(runner: Runner, state: State, ids: np.ndarray, targets: np.ndarray) -> State:
    """Make moves that the driver chose."""
    level, (home, position) = state.level, locate(ids, state.level.blocks)
    moves = runner.post(send(home, level.blocks, _Moves(position, targets)))
    return State(level, *runner.run(_move, level.csr.each, state.own.each, moves.each, state.parts))


def _move(csr: Csr, own: Assignment, inbox: Received[_Moves], parts: int) -> Placed:
    part, moves = own.part.copy(), inbox.rows()
    part[moves.position] = moves.part
    return placed(csr, own._replace(part=part), parts)


@scoped
def best_round(
    runner: Runner, state: State, rounds: int, play: Callable[[int, State], tuple[float, T, State]]
) -> T:
    """Play rounds, which may make things worse: that is how they leave local minima.

    `play` scores the state that it is given, and returns the score, what to keep should that be
    the lowest, and the next state. It is called once more than `rounds`, to score the last.
    """
    best: tuple[float, T] | None = None
    for turn in range(rounds + 1):
        score, seen, state = play(turn, state)
        if best is None or score < best[0]:
            best = score, seen
        runner.retain(state, best)
    assert best is not None
    return best[1]
