"""Multilevel label propagation: coarsen, solve on the driver, refine on the way back."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import NoneType

import numpy as np

from graphpipe.arrays.compiled import derive
from graphpipe.blocks.exchange import Blocks
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.coarsening.cluster import Clustering, cluster
from graphpipe.partitioner.coarsening.contract import Contraction, contract, project
from graphpipe.partitioner.finest import finest_level
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.initial.gather import gather, scatter
from graphpipe.partitioner.initial.solving import initial_assignment
from graphpipe.partitioner.level import Level
from graphpipe.partitioner.owners import Owners, heaviest
from graphpipe.partitioner.refinement.balance import balance_fully
from graphpipe.partitioner.refinement.effort import work, worthwhile
from graphpipe.partitioner.refinement.messages import refine_messages
from graphpipe.partitioner.refinement.refine import Refined, refine
from graphpipe.partitioner.state import Assignment, begin

_CLUSTER_SHARE = 0.03
"""The most that a cluster holds of a part, unless the driver needs fewer clusters."""
_COARSEST_PER_PART = 100
_STALLED = 0.8
_CLUSTER_ROUNDS = 4
_PROXY = 10
"""With hubs the cut only stands in for messages, so a round must gain this many times more."""
_DRIVER_ARC_VISITS = 60_000_000
_START_ARCS, _MOST_STARTS = 6_000_000, 10
_ONE_BLOCK = 2**62
_COARSENING, _SOLVING, _REFINING, _ON_MESSAGES = 0.13, 0.52, 0.57, 0.64
"""When each begins, as a share of the time."""


@dataclass(frozen=True)
class _Solved:
    assignment: Blocks[Assignment]
    cuts: list[tuple[int, int]]
    """The vertices of each level so far, and the weight of its cut arcs."""


@scoped
def label_propagation(runner: Runner, graph: PackedGraph, goal: Goal) -> Owners:
    finest = runner.checkpoint("finest", lambda: _finest(runner, graph, goal), Level)
    steps = _coarsen(runner, finest, goal, goal.driver_edges, graph.block_size)
    coarsest, on_messages = steps[-1].coarse if steps else finest, goal.cost == "mirrors"
    solved = runner.checkpoint("solved", lambda: _solve_on_driver(runner, coarsest, goal), _Solved)

    def improve(level: Level, start: Blocks[Assignment], seed: int) -> Refined | None:
        is_finest = level is steps[0].fine  # After a resume, `finest` is a copy of it.
        return None if is_finest and on_messages else _refined(runner, level, start, goal, seed)

    solved = _uncoarsen(runner, steps, solved, goal, improve)
    if on_messages:
        runner.retain(solved)
        runner.checkpoint("finest freed", lambda: None, NoneType)  # The last one holds on to it.
        owners = refine_messages(runner, graph, solved.assignment, goal, done=_ON_MESSAGES)
    else:
        state = balance_fully(runner, begin(runner, finest, goal.parts, solved.assignment), goal)
        owners = Owners(
            state.assignment, None, heaviest(runner, finest), overload=goal.overload(state.loads)
        )
    levels = [(vertices, cut / max(finest.volume, 1)) for vertices, cut in solved.cuts]
    return replace(owners, levels=tuple(levels))


def _finest(runner: Runner, graph: PackedGraph, goal: Goal) -> Level:
    runner.report(f"building {graph.blocks:,} blocks", 0, _COARSENING / 2)
    return finest_level(runner, graph, goal.cost)


def _refined(
    runner: Runner, level: Level, start: Blocks[Assignment], goal: Goal, seed: int
) -> Refined:
    bar = worthwhile(level) * (_PROXY if goal.cost == "mirrors" else 1)
    return refine(runner, level, start, goal, seed, bar)


@scoped
def _solve_on_driver(runner: Runner, level: Level, goal: Goal) -> _Solved:
    runner.report(f"solving {level.vertices:,} vertices on the driver", _SOLVING)
    gathered, ids = gather(runner, level, goal.driver_edges)
    solved = _solve(runner, gathered, goal)
    assignment = scatter(runner, level, ids, solved.assignment)
    if gathered.arcs == level.arcs:
        return _Solved(assignment, solved.cuts)
    refined = _refined(runner, level, assignment, goal, goal.seed)
    return _Solved(refined.assignment, [(level.vertices, refined.cut)])  # The others lack arcs.


def _solve(executors: Runner, level: Level, goal: Goal) -> _Solved:
    """Run the same steps in this process, where many more rounds are affordable."""

    def rounds(level: Level) -> int:
        return int(np.clip(_DRIVER_ARC_VISITS // work(level), 4, 40))

    def improve(level: Level, start: Blocks[Assignment], seed: int) -> Refined:
        return refine(runner, level, start, goal, seed, worthwhile(level), rounds(level))

    runner = Runner()
    steps = _coarsen(runner, level, goal, None, _ONE_BLOCK)
    coarsest = steps[-1].coarse if steps else level
    tries = int(np.clip(_START_ARCS // work(coarsest), 1, _MOST_STARTS))
    first, cut = initial_assignment(executors, coarsest, goal, tries, rounds(coarsest))
    solved = _Solved(runner.scatter([first]), [(coarsest.vertices, cut)])
    return _uncoarsen(runner, steps, solved, goal, improve)


def _coarsen(
    runner: Runner, level: Level, goal: Goal, budget: int | None, block_size: int
) -> list[Contraction]:
    """Contract until the level fits the `budget`, or is as small as it usefully gets.

    The budget's limit on vertices is always met: if need be, clusters grow past their usual
    size and take unrelated vertices. Arcs that do not fit are left to `gather`.
    """
    steps: list[Contraction] = []
    share, stalled = _CLUSTER_SHARE / goal.parts, False
    longest = max(block_size // 8, 64)
    while True:
        too_many = budget is not None and level.vertices > budget
        small = level.vertices <= _COARSEST_PER_PART * goal.parts
        fits = budget is not None and level.arcs <= budget
        if not too_many and (small or fits or stalled):
            return steps
        if stalled:
            share, longest = 2 * share, min(2 * longest, _ONE_BLOCK)
        caps = np.where(goal.balanced, min(share, 1), 1) * np.array(goal.totals)
        caps = np.append(np.maximum(caps, 1).astype(np.int64), longest)
        seed = derive(goal.seed, len(steps), level.vertices)
        job = Clustering(caps, seed, _CLUSTER_ROUNDS, stalled)
        make = functools.partial(_contracted, runner, level, job, block_size, len(steps))
        steps.append(runner.checkpoint(f"coarsened {len(steps)}", make, Contraction))
        stalled = steps[-1].coarse.vertices > _STALLED * level.vertices
        level = steps[-1].coarse


@scoped
def _contracted(
    runner: Runner, level: Level, job: Clustering, block_size: int, depth: int
) -> Contraction:
    done = _SOLVING - (_SOLVING - _COARSENING) / 3**depth
    runner.report(f"coarsening {level.vertices:,} vertices, {level.arcs // 2:,} edges", done)
    return contract(runner, level, cluster(runner, level, job), block_size)


def _uncoarsen(
    runner: Runner,
    steps: list[Contraction],
    solved: _Solved,
    goal: Goal,
    improve: Callable[[Level, Blocks[Assignment], int], Refined | None],
) -> _Solved:
    def finer(depth: int, coarse: _Solved) -> _Solved:
        step = steps[depth]
        done = _REFINING + (_ON_MESSAGES - _REFINING) / 3**depth
        runner.report(f"refining {step.fine.vertices:,} vertices", done)
        projected = project(runner, step, coarse.assignment)
        runner.free(coarse, step.coarse, step.parents, step.children)
        refined = improve(step.fine, projected, derive(goal.seed, depth, step.fine.vertices))
        if refined is None:
            return _Solved(projected, coarse.cuts)
        runner.free(projected)
        return _Solved(refined.assignment, [*coarse.cuts, (step.fine.vertices, refined.cut)])

    for depth in reversed(range(len(steps))):
        solved = runner.checkpoint(
            f"refined {depth}", functools.partial(finer, depth, solved), _Solved
        )
    return solved
