"""Run the chosen method: on Spark, or on the driver if the whole graph fits there."""

import dataclasses
import functools

import numpy as np

from graphpipe.blocks.exchange import Kept
from graphpipe.blocks.packed import PackedGraph, Vertices, dense_id, hash_part
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.partitioner.finest import finest_level
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.incremental import Start, carry_over
from graphpipe.partitioner.initial.gather import gather, scatter
from graphpipe.partitioner.initial.solving import metis_parts
from graphpipe.partitioner.kernels.greedy import place_greedily
from graphpipe.partitioner.multilevel import label_propagation
from graphpipe.partitioner.owners import Owners, heaviest
from graphpipe.partitioner.refinement.balance import balance_fully, fill_empty_parts
from graphpipe.partitioner.state import Assignment, begin

DRIVER_METHODS = ("greedy", "metis")


def find_owners(
    runner: Runner,
    graph: PackedGraph,
    goal: Goal,
    method: str,
    start: Start | None = None,
) -> Owners:
    if method in ("hash", "assignment"):
        return Owners(runner.run(_assign, graph.vertices.each, method, goal.parts))
    search = functools.partial(_search, runner, graph, method=method, start=start)
    if not any(goal.optional):
        return search(goal)
    first = runner.checkpoint("all quantities", lambda: search(goal), Owners)
    if not first.overload:
        return first
    needed = tuple(
        balanced and not spare for balanced, spare in zip(goal.balanced, goal.optional, strict=True)
    )
    with runner.again("fewer quantities"):
        second = search(dataclasses.replace(goal, balanced=needed))
    is_better = second.overload < first.overload
    runner.free(first if is_better else second)
    return dataclasses.replace(second, is_relaxed=True) if is_better else first


def _search(
    runner: Runner, graph: PackedGraph, goal: Goal, method: str, start: Start | None
) -> Owners:
    search = functools.partial(carry_over, start=start) if start else label_propagation
    if max(goal.totals[:2]) > goal.driver_edges:
        return search(runner, graph, goal)
    goal = dataclasses.replace(goal, driver_edges=2 * goal.driver_edges)  # An edge is two arcs.
    here = Runner()
    here.report = runner.report
    if method in DRIVER_METHODS:
        owners = _baseline(here, graph, goal, method)
    else:
        owners = search(here, graph, goal)
    links = runner.scatter(here.gather(owners.links)) if owners.links else None
    assignment = runner.scatter(here.gather(owners.assignment))
    return dataclasses.replace(owners, assignment=assignment, links=links)


def _assign(vertices: Vertices, method: str, parts: int) -> Kept[Assignment]:
    hashed = hash_part(vertices.handle) if vertices.hash is None else vertices.hash % parts
    part = hashed if method == "hash" or vertices.assigned is None else vertices.assigned
    return Kept(Assignment(part.astype(np.int16), place=dense_id(vertices.handle)))


@scoped
def _baseline(runner: Runner, graph: PackedGraph, goal: Goal, method: str) -> Owners:
    finest = finest_level(runner, graph, "edges")
    level, ids = gather(runner, finest, finest.arcs)
    (csr,) = runner.gather(level.csr)
    if method == "greedy":
        arcs = csr.indptr, csr.ghosts[csr.columns], csr.weights
        order = np.argsort(-csr.volume, kind="stable")
        part = place_greedily(*arcs, order, csr.loads, goal.limits, goal.scales, goal.parts)
    else:
        part = metis_parts(csr, csr.loads @ goal.scales, goal, goal.seed)
    state = begin(runner, level, goal.parts, runner.scatter([Assignment(part, place=ids)]))
    if method == "metis":  # pymetis balanced only the sum of the quantities.
        state = balance_fully(runner, state, goal)
    state = fill_empty_parts(runner, state)
    assignment = scatter(runner, finest, ids, state.assignment)
    return Owners(assignment, None, heaviest(runner, finest), overload=goal.overload(state.loads))
