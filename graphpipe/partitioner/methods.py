"""Run the chosen method: on Spark, or on the driver if the whole graph fits there."""

import dataclasses
import functools

import numpy as np

from graphpipe.blocks.arrays import Arrays
from graphpipe.blocks.datasets import Dataset, MemoryDataset
from graphpipe.blocks.packed import PackedGraph, dense_id, hash_part
from graphpipe.blocks.runners import InProcessRunner, Runner
from graphpipe.partitioner.balance import balance_fully, fill_empty_parts
from graphpipe.partitioner.finest import finest_level
from graphpipe.partitioner.gather import gather, scatter
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.incremental import carry_over
from graphpipe.partitioner.initial import metis_parts
from graphpipe.partitioner.kernels.greedy import place_greedily
from graphpipe.partitioner.multilevel import Report, label_propagation
from graphpipe.partitioner.owners import Owners, heaviest
from graphpipe.partitioner.state import begin

DRIVER_METHODS = ("greedy", "metis")


def find_owners(
    runner: Runner,
    graph: PackedGraph,
    goal: Goal,
    method: str,
    report: Report,
    earlier: list[np.ndarray] | None = None,
) -> Owners:
    """`earlier` has the offsets of a run to start from."""
    if method in ("hash", "assignment"):
        assignment = runner.dataset(graph.blocks)
        runner.run(_assign, graph.blocks, graph, method, assignment)
        return Owners(assignment)
    search = functools.partial(carry_over, earlier=earlier) if earlier else label_propagation
    if max(goal.totals[:2]) > goal.driver_edges:
        return search(runner, graph, goal, report)
    goal = dataclasses.replace(goal, driver_edges=2 * goal.driver_edges)  # An edge is two arcs.
    if method in DRIVER_METHODS:
        owners = _baseline(graph, goal, method)
    else:
        owners = search(InProcessRunner(), graph, goal, report)
    links = owners.links and _copied(runner, owners.links)
    return dataclasses.replace(owners, assignment=_copied(runner, owners.assignment), links=links)


def _assign(number: int, graph: PackedGraph, method: str, assignment: Dataset) -> None:
    own = graph.vertices.load(number)
    part = hash_part(own["handle"]) if method == "hash" else own["assigned"]
    assignment.save(number, part=part.astype(np.int16), place=dense_id(own["handle"]))


def _copied(runner: Runner, held: Dataset) -> Dataset:
    copy = runner.dataset(held.writers)
    for writer in range(held.writers):
        copy.save(writer, **held.load(writer))
    return copy


def _baseline(graph: PackedGraph, goal: Goal, method: str) -> Owners:
    runner = InProcessRunner()
    finest = finest_level(runner, graph, weighted=False)
    level, ids = gather(runner, finest, finest.arcs)
    block, assignment = level.data.load(0), MemoryDataset(1)
    sizes = block["loads"] @ goal.scales
    part = (
        _greedy(block, goal) if method == "greedy" else metis_parts(block, sizes, goal, goal.seed)
    )
    assignment.save(0, part=part, place=ids)
    state, loads = begin(runner, level, goal.parts, assignment)
    if method == "metis":  # pymetis balanced only the sum of the quantities.
        state, loads = balance_fully(runner, state, loads, goal)
    state, _ = fill_empty_parts(runner, state, loads)
    return Owners(scatter(runner, finest, ids, state.own.load(0)), None, heaviest(runner, finest))


def _greedy(block: Arrays, goal: Goal) -> np.ndarray:
    rows = block["indptr"], block["ghosts"][block["columns"]], block["weights"]
    order = np.argsort(-block["volume"], kind="stable")
    return place_greedily(*rows, order, block["loads"], goal.limits, goal.scales, goal.parts)
