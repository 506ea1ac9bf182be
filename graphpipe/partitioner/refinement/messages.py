"""Refine the finest assignment on messages themselves, moving vertices and hub-to-hub edges.

One move rarely removes a mirror on its own. So early rounds also value thinning a mirror out,
as the Social Hash Partitioner does, and later rounds approach the exact count.

Training waits for the busiest part, so a message costs more if a busy part sends or receives it.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.blocks.exchange import HERE, Block, Blocks, Kept, Received, Sent, Summed
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.kernels import nets
from graphpipe.partitioner.kernels.balance import reliefs
from graphpipe.partitioner.level import TO_GHOSTS, Csr
from graphpipe.partitioner.owners import Owners, heaviest
from graphpipe.partitioner.refinement.balance import Overload, Priced, balance_fully, rebalance
from graphpipe.partitioner.refinement.effort import worthwhile
from graphpipe.partitioner.refinement.hypergraph import Fixing, Links, hypergraph
from graphpipe.partitioner.refinement.pin_counts import BlockPinCounts, PinCounter, PinCounts, Terms
from graphpipe.partitioner.state import Assignment, Parts, Placed, State, placed

_SHARPNESS = 0.3, 0.9
"""In the first and last rounds. At 1, only the last pin to leave a part gains anything."""
_SHARPEN = 0.03
"""After a round that was worthwhile."""
_HURRY = 120
"""After any other, sharpness rises by this many times the gain that was asked for."""
_PRICE = 0.5
"""Steers hypernodes to emptier parts, which leaves less for rebalancing to undo."""
_MIGRATION_COST = 0.5
"""The messages that a vertex must save to leave its home."""
_FIRM_ROUNDS, _FIRM = 2, 8.0
"""It is higher while new vertices find their places, and as long again if all links must too."""
_TO_STAY = 1e4
"""A cut for sampling would be lost to one for messages, so its vertices move only for balance."""
_BUSIEST = 0.2
"""What 1% off the busiest part's messages is worth, in percent of all."""
_STEEPNESS = 4
"""A part's penalty grows with this power of its messages."""
_MEMORY = 0.7
"""The share of its penalty that a part keeps from round to round."""
_BUILDING = 0.4
"""The share of the time that goes before the first round."""


@dataclass(frozen=True)
class Homes:
    """What a refinement keeps of the previous run."""

    parts: Blocks[Parts]
    """Where each vertex should stay, or -1."""
    has_links: bool
    """The edges know where they were held."""
    fixing: Fixing | None = None


class _Choices(NamedTuple):
    """What `nets.choose_parts` found, without the empty options."""

    rows: np.ndarray
    part: np.ndarray
    tie: np.ndarray
    """Where there is a `part`."""


class _ByOptions(NamedTuple):
    options: _Choices

    @property
    def reads_arcs(self) -> bool:
        return False

    def candidates(self, csr: Csr, current: np.ndarray, overload: Overload) -> Priced:
        rows, parts, ties = self.options
        freed = reliefs(current.take(rows), csr.loads.take(rows, axis=0), *overload)
        whole, helps = np.zeros(parts.shape, np.float32), freed > 0
        whole[parts >= 0] = ties
        chosen = parts[helps], whole[helps], rows[helps]
        priced = nets.candidate_options(*chosen, current, csr.loads, *overload)
        return Priced(rows[helps], freed[helps], *priced)


class _Schedule:
    """Sets each round's terms from what the rounds before it have gained."""

    def __init__(self, parts: int, worthwhile: float, firm_rounds: int) -> None:
        self.costs: list[float] = []
        self._firm_rounds = firm_rounds
        self._worthwhile, self._penalties = worthwhile, np.zeros((2, parts))
        self._sharpness = _SHARPNESS[0]
        self._was_sharpest = False

    def record(self, pin_counts: PinCounts) -> None:
        busiest = max(int(pin_counts.traffic.max()), 1)
        self.costs.append((pin_counts.messages + 1) * busiest**_BUSIEST)
        heat = (pin_counts.traffic / busiest) ** _STEEPNESS
        due = _BUSIEST * pin_counts.messages / busiest * heat / max(heat.sum(), 1)
        self._penalties = _MEMORY * self._penalties + (1 - _MEMORY) * due
        self._was_sharpest |= self._sharpness == _SHARPNESS[1]
        if len(self.costs) > 2:  # By now every hypernode has had a turn.
            step = _SHARPEN if self._gained(1) else _HURRY * self._worthwhile
            self._sharpness = min(self._sharpness + step, _SHARPNESS[1])

    @property
    def is_over(self) -> bool:
        have_had_turns = len(self.costs) > self._firm_rounds + 2
        return self._was_sharpest and have_had_turns and not self._gained(2)

    @property
    def rounds_left(self) -> int:
        """At the least."""
        steps = math.ceil((_SHARPNESS[1] - self._sharpness) / (_HURRY * self._worthwhile))
        return max(2 - len(self.costs), 0) + steps + 1

    def terms(self, homes: Parts | None, migration_cost: float | None) -> Terms:
        worth = 1 - (1 - self._sharpness) ** np.arange(nets.MAX_COUNT + 1)
        worth[-1] = worth[-2]
        usual = _FIRM if len(self.costs) <= self._firm_rounds else _MIGRATION_COST
        return Terms(worth, self._penalties, homes, migration_cost or usual)

    def _gained(self, rounds: int) -> bool:
        before, since = min(self.costs[:-rounds]), min(self.costs[-rounds:])
        return since < before * (1 - rounds * self._worthwhile)


@scoped
def refine_messages(
    runner: Runner,
    graph: PackedGraph,
    assignment: Blocks[Assignment],
    goal: Goal,
    homes: Homes | None = None,
    done: float = 0,
) -> Owners:
    """`done` is as in `report`."""
    runner.report("refining on messages", done)
    has_links, seed = bool(homes and homes.has_links), derive(goal.seed, 0)
    hyper = hypergraph(runner, graph, has_links, homes.fixing if homes else None)
    firm_rounds = _FIRM_ROUNDS * (1 if has_links else 2) if homes else 0
    migration_cost = _TO_STAY if goal.for_sampling else None
    level, counter = hyper.hypernodes, PinCounter.of(runner, graph, hyper)
    start = level.without_arcs, assignment.each, hyper.links.each, goal.parts
    state = State(level, *runner.run(_place_links, *start))
    schedule, history, lowest = _Schedule(goal.parts, worthwhile(level), firm_rounds), [], np.inf
    for turn in itertools.count():
        pin_counts = counter.count(runner, state)
        history.append(pin_counts.messages)
        schedule.record(pin_counts)
        terms = schedule.terms(homes.parts.each if homes else None, migration_cost)
        if (score := goal.score(schedule.costs[-1], state.loads)) <= lowest:
            lowest, best = score, pin_counts
        if schedule.is_over:
            break
        share = _BUILDING + (1 - _BUILDING) * turn / (turn + schedule.rounds_left + 1)
        runner.report(
            f"round {turn + 1}, {pin_counts.messages:,} messages", done + (1 - done) * share
        )
        state = _play(runner, pin_counts, terms, goal, seed, turn)
        runner.retain(hyper, counter, state, best)

    state = balance_fully(runner, best.state, goal, best.each(terms))
    owners, answers = runner.run(_report, assignment.each, state.assignment.each, hyper.links.each)
    links = runner.run(_collect_links, hyper.asked.each, answers.each)
    return Owners(
        owners, links, heaviest(runner, level), (), tuple(history), goal.overload(state.loads)
    )


@scoped
def _play(
    runner: Runner, pin_counts: PinCounts, terms: Terms, goal: Goal, seed: int, turn: int
) -> State:
    level, loads = pin_counts.state.level, pin_counts.state.loads
    prices = _PRICE * (loads * goal.scales - 1) * goal.scales * pin_counts.messages / goal.parts
    csr = level.csr.only("indptr", "columns", *TO_GHOSTS)
    assignment, ghosts, loads, options = runner.run(
        _move, HERE, csr, pin_counts.each(terms), prices, loads - goal.limits, seed, turn
    )
    runner.passes += 1
    moved = State(level, assignment, ghosts, loads)
    return rebalance(runner, moved, goal, derive(seed, turn), _ByOptions(options.each), rough=True)


def _place_links(csr: Csr, assignment: Assignment, links: Links, parts: int) -> Placed:
    """A link starts where it was, or else with its smaller hub. Places can wait."""
    starts = assignment.part[links.hub]
    starts = starts if links.held is None else np.where(links.held < 0, starts, links.held)
    part = np.concatenate([assignment.part, starts])
    return placed(csr, Assignment(part, assignment.place[:0]), parts)


def _move(
    block: Block,
    csr: Csr,
    pin_counts: BlockPinCounts,
    prices: np.ndarray,
    excess: np.ndarray,
    seed: int,
    turn: int,
) -> tuple[Kept[Assignment], Sent[Parts], Summed[np.ndarray], Kept[_Choices]]:
    assignment, pins = pin_counts.assignment, pin_counts.pins(csr)
    rows, options, ties = nets.choose_parts(
        pins, csr.ids(block), assignment.part, csr.loads, prices, excess, seed, turn
    )
    part = assignment.part.copy()
    part[rows] = options[:, 0]
    choices = _Choices(rows, options, ties[options >= 0])
    return *placed(csr, assignment._replace(part=part), len(prices)), Kept(choices)


def _report(
    start: Assignment, assignment: Assignment, links: Links
) -> tuple[Kept[Assignment], Sent[Values]]:
    of_vertices, of_links = np.split(assignment.part, [len(start.place)])
    answers = Sent(links.bounds, Values(of_links[links.code]))
    return Kept(Assignment(of_vertices, start.place)), answers


def _collect_links(asked: Asked, answers: Received[Values]) -> Kept[Parts]:
    return Kept(Parts(asked.answered(answers)))
