"""An assignment of one level's vertices while it is being improved."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import sum_by
from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.level import Level, share


@dataclass(frozen=True)
class State:
    level: Level
    parts: int
    own: Dataset
    """Per block: each vertex's `part` and `place`, and whether it is `resting` after a move."""
    news: Dataset
    """The parts, shared with neighbouring blocks."""

    @classmethod
    def new(cls, runner: Runner, level: Level, parts: int) -> "State":
        return cls(level, parts, runner.dataset(level.blocks), runner.dataset(level.blocks))

    def write(
        self, number: int, part: np.ndarray, place: np.ndarray, resting: np.ndarray
    ) -> np.ndarray:
        """Store one block's share, and return what it adds to each part's loads."""
        block = self.level.data.load(number)
        self.own.save(number, part=part, place=place, resting=resting)
        share(number, block, part, self.news)
        return sum_by(part, block["loads"], self.parts)

    def drop(self) -> None:
        self.own.drop()
        self.news.drop()


def begin(
    runner: Runner, level: Level, parts: int, assignment: Dataset
) -> tuple[State, np.ndarray]:
    """Return an assignment's state and its parts' loads."""
    state = State.new(runner, level, parts)
    loads = runner.total(_begin, level.blocks, assignment, state)
    assignment.drop()
    return state, loads


def _begin(number: int, assignment: Dataset, state: State) -> np.ndarray:
    own = assignment.load(number)
    return state.write(number, own["part"], own["place"], np.zeros(len(own["part"]), bool))


def move(
    runner: Runner, state: State, ids: np.ndarray, targets: np.ndarray
) -> tuple[State, np.ndarray]:
    """Make moves that the driver chose, and return the next state and its loads."""
    level = state.level
    orders, moved = runner.dataset(1), State.new(runner, level, state.parts)
    orders.send(0, ids % level.blocks, level.blocks, position=ids // level.blocks, part=targets)
    loads = runner.total(_move, level.blocks, state, orders, moved)
    orders.drop()
    return moved, loads


def copied(runner: Runner, state: State) -> tuple[State, np.ndarray]:
    return move(runner, state, np.zeros(0, np.int64), np.zeros(0, np.int16))


def _move(number: int, state: State, orders: Dataset, moved: State) -> np.ndarray:
    own, inbox = state.own.load(number), orders.receive(number)
    part = own["part"].copy()
    part[inbox["position"]] = inbox["part"]
    return moved.write(number, part, own["place"], own["resting"])
