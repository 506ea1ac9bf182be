"""Refine the finest assignment on messages themselves, moving vertices and hub-to-hub edges.

One move rarely removes a mirror on its own. So early rounds also value thinning a mirror out,
as the Social Hash Partitioner does, and later rounds approach the exact count.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Received, Sent, Summed
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.balance import Overload, balance_fully, rebalance
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hypergraph import Hypergraph, Links, hypergraph
from graphpipe.partitioner.kernels import nets
from graphpipe.partitioner.level import Csr
from graphpipe.partitioner.owners import Owners, heaviest
from graphpipe.partitioner.state import Assignment, Parts, Placed, State, best_round, placed

_SHARPNESS = 0.2, 0.9
"""In the first and last rounds. At 1, only the last pin to leave a part gains anything."""
_BALANCE_ROUNDS = 2
_PRICE = 0.5
"""Steers movers to emptier parts, which leaves less for rebalancing to undo."""
_LOYALTY = 0.5
"""The messages that a vertex must save to leave its home."""
_FIRM_ROUNDS, _FIRM = 4, 8.0
"""Loyalty is higher at first, until the links and the new vertices have found their places."""


class _Surveyed(NamedTuple):
    """One block's share of a `_Survey`."""

    own: Assignment
    lengths: Received[Values]
    entries: Received[Values]
    worth: np.ndarray
    homes: Parts | None
    loyalty: float

    def pins(self, csr: Csr) -> nets.Pins:
        return nets.Pins(
            indptr=csr.indptr,
            columns=csr.columns,
            starts=offsets_of(self.lengths.rows().value),
            entries=self.entries.rows().value,
            worth=self.worth,
            homes=self.homes.part if self.homes else np.zeros(0, np.int16),
            loyalty=self.loyalty,
        )

    def offers(
        self, csr: Csr, rows: np.ndarray, own: np.ndarray, overload: Overload
    ) -> tuple[np.ndarray, np.ndarray]:
        return nets.offer_moves(self.pins(csr), self.own.part, rows, own, csr.loads, *overload)


@dataclass(frozen=True)
class _Survey:
    """Where every net's pins were in one state, sent to the blocks of its pins."""

    state: State
    lengths: Blocks[Received[Values]]
    entries: Blocks[Received[Values]]
    messages: int
    worth: np.ndarray
    homes: Blocks[Parts] | None
    loyalty: float

    @property
    def each(self) -> _Surveyed:
        homes = self.homes.each if self.homes else None
        own, lengths, entries = self.state.own.each, self.lengths.each, self.entries.each
        return _Surveyed(own, lengths, entries, self.worth, homes, self.loyalty)


@scoped
def refine_messages(
    runner: Runner,
    graph: PackedGraph,
    assignment: Blocks[Assignment],
    goal: Goal,
    rounds: int,
    homes: Blocks[Parts] | None = None,
) -> Owners:
    """`homes` has the part, or -1, where each vertex should stay."""
    hyper, seed = hypergraph(runner, graph), derive(goal.seed, rounds)
    level, sharpness, history = hyper.movers, np.linspace(*_SHARPNESS, rounds + 1), []

    def play(turn: int, state: State) -> tuple[float, _Survey, State]:
        loyalty = _FIRM if turn < _FIRM_ROUNDS else _LOYALTY
        survey, loads = _survey(runner, hyper, state, sharpness[turn], homes, loyalty), state.loads
        history.append(survey.messages)
        if turn < rounds:
            prices = _PRICE * (loads * goal.scales - 1) * goal.scales * survey.messages / goal.parts
            moved = runner.run(_move, HERE, level.csr.each, survey.each, prices, seed, turn)
            runner.passes += 1
            state = State(level, *moved)
            state = rebalance(runner, state, goal, _BALANCE_ROUNDS, seed + turn, survey.each)
        return goal.score(survey.messages, loads), survey, state

    best = best_round(runner, _begin(runner, hyper, assignment, goal.parts), rounds, play)
    state = balance_fully(runner, best.state, goal, best.each)
    owners, answers = runner.run(_report, state.own.each, hyper.links.each)
    links = runner.run(_collect_links, hyper.asked.each, answers.each)
    return Owners(owners, links, heaviest(runner, level), messages=tuple(history))


def _begin(runner: Runner, hyper: Hypergraph, assignment: Blocks[Assignment], parts: int) -> State:
    level = hyper.movers
    placing = runner.run(_place_links, level.csr.each, assignment.each, hyper.links.each, parts)
    return State(level, *placing)


def _place_links(csr: Csr, own: Assignment, links: Links, parts: int) -> Placed:
    """A link starts with its smaller hub. It has no place."""
    part = np.concatenate([own.part, own.part[links.hub]])
    return placed(csr, Assignment(part, own.place), parts)


def _survey(
    runner: Runner,
    hyper: Hypergraph,
    state: State,
    sharpness: float,
    homes: Blocks[Parts] | None,
    loyalty: float,
) -> _Survey:
    worth = 1 - (1 - sharpness) ** np.arange(nets.MAX_COUNT + 1)
    worth[-1] = worth[-2]
    runner.passes += 1
    counted = runner.run(_count_pins, hyper.nets.each, state.ghosts.each, state.parts)
    return _Survey(state, *counted, worth, homes, loyalty)


def _count_pins(
    csr: Csr, pins: Received[Parts], parts: int
) -> tuple[Sent[Values], Sent[Values], Summed[int]]:
    """Send each net's number of entries to its pins' blocks, and the entries."""
    lengths, entries, messages = nets.survey(csr.indptr, csr.columns, pins.rows().part, parts)
    sent = lengths.take(csr.send)
    bounds = offsets_of(sent)[csr.send_bounds]
    lists = nets.take_lists(offsets_of(lengths), entries, csr.send, int(bounds[-1]))
    return Sent(csr.send_bounds, Values(sent)), Sent(bounds, Values(lists)), Summed(int(messages))


def _move(
    block: Block, csr: Csr, survey: _Surveyed, prices: np.ndarray, seed: int, turn: int
) -> Placed:
    own, ids = survey.own, csr.ids(block)
    part = nets.choose_parts(survey.pins(csr), ids, own.part, csr.loads, prices, seed, turn)
    return placed(csr, own._replace(part=part), len(prices))


def _report(own: Assignment, links: Links) -> tuple[Kept[Assignment], Sent[Values]]:
    of_vertices, of_links = np.split(own.part, [len(own.place)])
    answers = Sent(links.bounds, Values(of_links[links.code]))
    return Kept(Assignment(of_vertices, own.place)), answers


def _collect_links(asked: Asked, answers: Received[Values]) -> Kept[Parts]:
    return Kept(Parts(asked.answered(answers)))
