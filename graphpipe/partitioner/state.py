"""An assignment of one level's vertices while it is being improved."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import sum_by
from graphpipe.blocks.exchange import Blocks, Kept, Received, Sent, Summed, send
from graphpipe.blocks.packed import locate
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner.level import Csr, Level


class Assignment(NamedTuple):
    part: np.ndarray
    place: np.ndarray
    """Orders the vertices within their part."""
    locked: np.ndarray | None = None
    """Marks those that have just moved, and so sit out a round."""


class Parts(NamedTuple):
    part: np.ndarray


class Moves(NamedTuple):
    position: np.ndarray
    part: np.ndarray


@dataclass(frozen=True)
class State:
    level: Level
    assignment: Blocks[Assignment]
    ghosts: Blocks[Received[Parts]]
    loads: np.ndarray
    """By part, then quantity."""

    @property
    def parts(self) -> int:
        return len(self.loads)


Placed = tuple[Kept[Assignment], Sent[Parts], Summed[np.ndarray]]
"""What a step returns to make a `State` of a level."""


def placed(csr: Csr, assignment: Assignment, parts: int) -> Placed:
    return (
        Kept(assignment),
        csr.to_ghosts(Parts(assignment.part)),
        Summed(sum_by(assignment.part, csr.loads, parts)),
    )


def begin(runner: Runner, level: Level, parts: int, assignment: Blocks[Assignment]) -> State:
    return State(level, *runner.run(_begin, level.without_arcs, assignment.each, parts))


def _begin(csr: Csr, assignment: Assignment, parts: int) -> Placed:
    return placed(csr, assignment._replace(locked=None), parts)


def send_moves(ids: np.ndarray, targets: np.ndarray, blocks: int) -> Sent[Moves]:
    home, position = locate(ids, blocks)
    return send(home, blocks, Moves(position, targets))


def move(runner: Runner, state: State, moves: Blocks[Received[Moves]]) -> State:
    level = state.level
    moved = runner.run(_move, level.without_arcs, state.assignment.each, moves.each, state.parts)
    return State(level, *moved)


def _move(csr: Csr, assignment: Assignment, inbox: Received[Moves], parts: int) -> Placed:
    part, moves = assignment.part.copy(), inbox.rows()
    part[moves.position] = moves.part
    return placed(csr, assignment._replace(part=part), parts)
