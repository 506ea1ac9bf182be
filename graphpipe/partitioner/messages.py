"""Refine the finest assignment on messages themselves, moving vertices and hub-to-hub edges.

One move rarely removes a mirror on its own. So early rounds also value thinning a mirror out,
as the Social Hash Partitioner does, and later rounds approach the exact count.
"""

from dataclasses import dataclass, replace

import numpy as np

from graphpipe.blocks.arrays import Arrays, offsets_of
from graphpipe.blocks.compiled import derive
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import PackedGraph, ids_of
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.balance import balance_fully, rebalance
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hypergraph import Hypergraph, hypergraph, links_of
from graphpipe.partitioner.kernels import nets
from graphpipe.partitioner.level import share, shared
from graphpipe.partitioner.owners import Owners, heaviest
from graphpipe.partitioner.state import State, copied

_SHARPNESS = 0.2, 0.9
"""In the first and last rounds. At 1, only the last pin to leave a part gains anything."""
_BALANCE_ROUNDS = 2
_PRICE = 0.5
"""Steers movers to emptier parts, which leaves less for rebalancing to undo."""
_LOYALTY = 0.5
"""The messages that a vertex must save to leave its home."""
_FIRM_ROUNDS, _FIRM = 4, 8.0
"""Loyalty is higher at first, until the links and the new vertices have found their places."""

_Nets = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]


@dataclass(frozen=True)
class _Survey:
    """Where every net's pins were, sent to the blocks of its pins."""

    state: State
    lengths: Dataset
    entries: Dataset
    worth: np.ndarray
    homes: Dataset | None
    loyalty: float

    def nets(self, number: int, block: Arrays) -> _Nets:
        """Return the arguments that the kernels start with."""
        starts, entries = offsets_of(shared(number, self.lengths)), shared(number, self.entries)
        homes = self.homes.load(number)["home"] if self.homes else np.zeros(0, np.int16)
        return block["indptr"], block["columns"], starts, entries, self.worth, homes, self.loyalty

    def offers(
        self, number: int, _: State, block: Arrays, *movers: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        surveyed = self.state.own.load(number)["part"]
        return nets.offer_moves(*self.nets(number, block), surveyed, *movers)

    def drop(self) -> None:
        drop(self.lengths, self.entries, self.state.own, self.state.news)


def refine_messages(
    runner: Runner,
    graph: PackedGraph,
    assignment: Dataset,
    goal: Goal,
    rounds: int,
    homes: Dataset | None = None,
) -> Owners:
    """Takes over `assignment`. `homes` has the part, if any, where each vertex should stay."""
    hyper, blocks, seed = hypergraph(runner, graph), graph.blocks, derive(goal.seed, rounds)
    state = State.new(runner, hyper.movers, goal.parts)
    loads = runner.total(_begin, blocks, hyper, assignment, state)
    assignment.drop()
    best: tuple[float, _Survey] | None = None
    history = []
    for turn, sharpness in enumerate(np.linspace(*_SHARPNESS, rounds + 1)):
        survey, messages = _survey(
            runner, hyper, state, sharpness, homes, _FIRM if turn < _FIRM_ROUNDS else _LOYALTY
        )
        history.append(int(messages))
        seen = goal.score(messages, loads), survey
        if turn < rounds:
            prices = _PRICE * (loads * goal.scales - 1) * goal.scales * messages / goal.parts
            state = State.new(runner, hyper.movers, goal.parts)
            loads = runner.total(_move, blocks, survey, prices, seed, turn, state)
            runner.passes += 1
            state, loads = rebalance(
                runner, state, loads, goal, _BALANCE_ROUNDS, seed + turn, survey.offers
            )
        if best is None or seen[0] < best[0]:
            best, worse = seen, best
        else:
            worse = seen
        if worse:
            worse[1].drop()
    assert best is not None
    return replace(_finish(runner, graph, hyper, best[1], goal), messages=tuple(history))


def _finish(
    runner: Runner,
    graph: PackedGraph,
    hyper: Hypergraph,
    survey: _Survey,
    goal: Goal,
) -> Owners:
    state, _ = balance_fully(runner, *copied(runner, survey.state), goal, survey.offers)
    assignment, answers = runner.dataset(graph.blocks), runner.dataset(graph.blocks)
    runner.run(_report, graph.blocks, hyper, state, assignment, answers)
    links = runner.dataset(graph.chunks)
    runner.run(_collect_links, graph.chunks, hyper.asked, answers, links)
    owners = Owners(assignment, links, heaviest(runner, hyper.movers))
    for spent in (answers, state, survey, hyper):
        spent.drop()
    return owners


def _begin(number: int, hyper: Hypergraph, assignment: Dataset, state: State) -> np.ndarray:
    """A link starts with its smaller hub."""
    own, (inbox, _, first, _) = assignment.load(number), links_of(number, hyper.links)
    part = np.concatenate([own["part"], own["part"][inbox["position"][first]]])
    return state.write(number, part, own["place"], np.zeros(0, bool))


def _survey(
    runner: Runner,
    hyper: Hypergraph,
    state: State,
    sharpness: float,
    homes: Dataset | None,
    loyalty: float,
) -> tuple[_Survey, int]:
    blocks, worth = hyper.movers.blocks, 1 - (1 - sharpness) ** np.arange(nets.MAX_COUNT + 1)
    worth[-1] = worth[-2]
    survey = _Survey(state, runner.dataset(blocks), runner.dataset(blocks), worth, homes, loyalty)
    runner.passes += 1
    return survey, runner.total(_count_pins, blocks, hyper.nets, survey)


def _count_pins(number: int, data: Dataset, survey: _Survey) -> int:
    block, state = data.load(number), survey.state
    pins = block["indptr"], block["columns"], shared(number, state.news)
    lengths, entries, messages = nets.survey(*pins, state.parts)
    sent = share(number, block, lengths, survey.lengths)
    sizes = [int(run.sum(dtype=np.int64)) for run in np.split(sent, block["send_bounds"][1:-1])]
    lists = nets.take_lists(offsets_of(lengths), entries, block["send"], sum(sizes))
    survey.entries.send_grouped(number, offsets_of(sizes), value=lists)
    return messages


def _move(
    number: int, survey: _Survey, prices: np.ndarray, seed: int, turn: int, moved: State
) -> np.ndarray:
    block, own = moved.level.data.load(number), survey.state.own.load(number)
    ids = ids_of(number, moved.level.blocks, len(own["part"]))
    movers = ids, own["part"], block["loads"]
    part = nets.choose_parts(*survey.nets(number, block), *movers, prices, seed, turn)
    return moved.write(number, part, own["place"], own["resting"])


def _report(
    number: int, hyper: Hypergraph, state: State, assignment: Dataset, answers: Dataset
) -> None:
    own, (_, bounds, _, codes) = state.own.load(number), links_of(number, hyper.links)
    vertices, links = np.split(own["part"], [len(own["place"])])
    assignment.save(number, part=vertices, place=own["place"])
    answers.send_grouped(number, bounds, part=links[codes])


def _collect_links(chunk: int, asked: Dataset, answers: Dataset, links: Dataset) -> None:
    own = asked.load(chunk)
    links.save(chunk, part=answers.replies(chunk, own["home"])["part"][own["code"]])
