"""Multilevel label propagation: coarsen, solve on the driver, refine on the way back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.compiled import derive
from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.runners import InProcessRunner, Runner
from graphpipe.partitioner.balance import fill_empty_parts, rebalance
from graphpipe.partitioner.cluster import Clustering, cluster
from graphpipe.partitioner.contract import Contraction, contract, project
from graphpipe.partitioner.finest import finest_level
from graphpipe.partitioner.gather import gather, scatter
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.initial import initial_assignment
from graphpipe.partitioner.level import Level
from graphpipe.partitioner.refine import refine
from graphpipe.partitioner.state import begin

_CLUSTER_SHARE = 0.03
"""The most that a cluster holds of a part, unless the driver needs fewer clusters."""
_COARSEST_PER_PART = 100
_STALLED = 0.8
_SPARK_ROUNDS = 4
_DRIVER_ARC_VISITS = 60_000_000
_FINAL_BALANCE_ROUNDS = 1000
_ONE_BLOCK = 2**62

Report = Callable[[str], None]


@dataclass(frozen=True)
class Owners:
    assignment: Dataset
    """Per block of the packed graph: each vertex's `part`, and its `place` in the order."""
    passes: int = 0
    heaviest: tuple[int, int] = (0, 0)
    """The most edges that must stay with one vertex, and that vertex's dense id."""


def label_propagation(runner: Runner, graph: PackedGraph, goal: Goal, report: Report) -> Owners:
    passes = runner.passes
    finest = finest_level(runner, graph, goal)
    steps = _coarsen(runner, finest, goal, goal.driver_edges, graph.block_size, report)
    coarsest = steps[-1].coarse if steps else finest
    report(f"solving {coarsest.vertices:,} vertices on the driver")
    gathered, ids = gather(runner, coarsest, goal.driver_edges)
    assignment = scatter(runner, coarsest, ids, _solve(gathered, goal).load(0))
    if gathered.arcs < coarsest.arcs:
        assignment = refine(runner, coarsest, assignment, goal, _SPARK_ROUNDS, goal.seed).assignment
    del gathered
    assignment = _uncoarsen(runner, steps, assignment, goal, lambda _: _SPARK_ROUNDS, report)

    state, loads = begin(runner, finest, goal.parts, assignment)
    state, loads = rebalance(runner, state, loads, goal, _FINAL_BALANCE_ROUNDS, goal.seed)
    state, loads = fill_empty_parts(runner, state, loads)
    heaviest = max(runner.run(_heaviest, finest.blocks, finest))
    state.news.drop()
    finest.data.drop()
    return Owners(state.own, runner.passes - passes, heaviest)


def _solve(level: Level, goal: Goal) -> Dataset:
    """Run the same steps in this process, where many more rounds are affordable."""

    def rounds(level: Level) -> int:
        return int(np.clip(_DRIVER_ARC_VISITS // (level.arcs + 8 * level.vertices), 4, 40))

    runner = InProcessRunner()
    steps = _coarsen(runner, level, goal, None, _ONE_BLOCK, lambda _: None)
    coarsest = steps[-1].coarse if steps else level
    assignment = initial_assignment(coarsest, goal, rounds(coarsest) // 4, rounds(coarsest))
    return _uncoarsen(runner, steps, assignment, goal, rounds, lambda _: None)


def _coarsen(
    runner: Runner, level: Level, goal: Goal, budget: int | None, block_size: int, report: Report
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
        report(f"coarsening {level.vertices:,} vertices, {level.arcs // 2:,} edges")
        caps = np.where(goal.balanced, min(share, 1), 1) * np.array(goal.totals)
        caps = np.append(np.maximum(caps, 1).astype(np.int64), longest)
        job = Clustering(level, caps, derive(goal.seed, len(steps), level.vertices), stalled)
        steps.append(contract(runner, level, cluster(runner, job), block_size))
        stalled = steps[-1].coarse.vertices > _STALLED * level.vertices
        level = steps[-1].coarse


def _uncoarsen(
    runner: Runner,
    steps: list[Contraction],
    assignment: Dataset,
    goal: Goal,
    rounds: Callable[[Level], int],
    report: Report,
) -> Dataset:
    for depth, step in reversed(list(enumerate(steps))):
        report(f"refining {step.fine.vertices:,} vertices")
        assignment = project(runner, step, assignment)
        step.drop()
        seed = derive(goal.seed, depth, step.fine.vertices)
        assignment = refine(runner, step.fine, assignment, goal, rounds(step.fine), seed).assignment
    return assignment


def _heaviest(number: int, level: Level) -> tuple[int, int]:
    edges = level.data.load(number)["loads"][:, 1]
    if not len(edges):
        return 0, 0
    return int(edges.max()), int(edges.argmax()) * level.blocks + number
