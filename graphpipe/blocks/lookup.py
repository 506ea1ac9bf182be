"""Let every chunk of edges learn a value of its edges' ends."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import factorize
from graphpipe.blocks.exchange import Blocks, Kept, Received, Sent, reply, send
from graphpipe.blocks.packed import Edges, PackedGraph, dense_id, locate
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped


class Positions(NamedTuple):
    position: np.ndarray
    """Of a vertex in the receiving block."""


class Asked(NamedTuple):
    """What a block remembers of the distinct things that it has asked about."""

    home: np.ndarray
    """The block that each went to."""
    code: np.ndarray
    """Which of them each of its own rows is."""

    def answered(self, answers: Received[Values]) -> np.ndarray:
        """Return the answer for each of the block's own rows."""
        return answers.answers(self.home).value.take(self.code)


class EndValues(NamedTuple):
    asked: Asked
    answers: Received[Values]

    def of(self, edges: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of the rows and of the columns of some of a chunk's edges."""
        values = self.answers.answers(self.asked.home).value
        rows, columns = np.split(self.asked.code, 2)
        return values.take(rows[edges]), values.take(columns[edges])


@dataclass(frozen=True)
class Lookup:
    asked: Blocks[Asked]
    answers: Blocks[Received[Values]]

    @property
    def each(self) -> EndValues:
        return EndValues(self.asked.each, self.answers.each)


@scoped
def look_up(runner: Runner, graph: PackedGraph, values: Blocks[Values]) -> Lookup:
    """A chunk asks once per distinct vertex, so a hub's block is no busier than another."""
    asked, requests = runner.run(_ask, graph.edges.each, graph.blocks)
    return Lookup(asked, runner.run(_answer, requests.each, values.each))


def _ask(edges: Edges, blocks: int) -> tuple[Kept[Asked], Sent[Positions]]:
    ids, codes = factorize(dense_id(np.concatenate([edges.row, edges.column])))
    home, position = locate(ids, blocks)
    requests = send(home, blocks, Positions(position.astype(np.int32)))
    return Kept(Asked(home.astype(np.int32), codes)), requests


def _answer(requests: Received[Positions], values: Values) -> Sent[Values]:
    return reply(requests, Values(values.value.take(requests.rows().position)))
