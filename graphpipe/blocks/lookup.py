"""Let every chunk of edges learn a value of its edges' ends."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import Blocks, Received, Sent, reply, send
from graphpipe.blocks.packed import Ends, PackedGraph, dense_id, locate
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
    answers: Received[Values]
    blocks: int

    def of(self, handles: Ends) -> Ends:
        values = self.answers.answers(_located(handles, self.blocks)[0]).value
        return Ends(*np.split(values, [len(handles.row)]))


@dataclass(frozen=True)
class Lookup:
    answers: Blocks[Received[Values]]
    blocks: int

    @property
    def each(self) -> EndValues:
        return EndValues(self.answers.each, self.blocks)


@scoped
def look_up(runner: Runner, graph: PackedGraph, values: Blocks[Values]) -> Lookup:
    """A chunk asks once per distinct vertex, so a hub's block is no busier than another."""
    requests = runner.run(_ask, graph.ends.each, graph.blocks)
    return Lookup(runner.run(_answer, requests.each, values.each), graph.blocks)


def _located(handles: Ends, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    return locate(dense_id(np.concatenate(handles)), blocks)


def _ask(handles: Ends, blocks: int) -> Sent[Positions]:
    home, position = _located(handles, blocks)
    return send(home, blocks, Positions(position.astype(np.int32)))


def _answer(requests: Received[Positions], values: Values) -> Sent[Values]:
    return reply(requests, Values(values.value.take(requests.rows().position)))
