"""Measure each candidate by making it, in the work folder. Staging, degrees and ids are shared."""

import contextlib
import dataclasses
import itertools

from pyspark.sql import SparkSession

from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.packed import PackedGraph, dense_id
from graphpipe.blocks.runners import Runner, SparkRunner
from graphpipe.encoding.encode import encode
from graphpipe.metrics import imbalance
from graphpipe.opening import open_scratch
from graphpipe.ownership import clear_data, clear_shards
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.methods import find_owners
from graphpipe.partitioner.owners import Owners
from graphpipe.pipeline import goal_of
from graphpipe.planning.costs import Candidate, Plan
from graphpipe.planning.options import PlanOptions
from graphpipe.progress import Progress
from graphpipe.settings import Settings
from graphpipe.shards.edges import Destination
from graphpipe.shards.writer import write_shards
from graphpipe.spark.session import borrowed

_STAGES = ("open", "stage", "degrees", "hubs on", "hubs off")
_METHODS = ("hash", "label-propagation")


def make_plan(spark: SparkSession, settings: Settings, options: PlanOptions) -> Plan:
    """`settings.parts` is the highest of the part counts."""
    progress, candidates = Progress(_STAGES), []
    with borrowed(spark), contextlib.ExitStack() as stack:
        pipeline = open_scratch(spark, stack, settings, progress)
        work, settings, schema = pipeline.work, pipeline.settings, pipeline.schema
        counted = pipeline.statistics()
        runner = SparkRunner(spark.sparkContext, work.folder / "plan")
        sources, nodes = (counted.staged, counted.profile, counted.tallies), None
        attributes = pipeline.edge_attributes(counted)
        to = Destination(work.folder / "shards", schema.node_types, attributes)
        on = "auto" if settings.hub_degree == "off" else settings.hub_degree
        for stage, hub_degree in zip(_STAGES[3:], (on, "off"), strict=True):
            with progress.stage(stage):
                chosen = settings.model_copy(update={"hub_degree": hub_degree})
                encoded = encode(work, runner, chosen, schema, *sources, ["hash"])
                nodes = nodes or pipeline.with_analytics(pipeline.node_attributes(counted), counted)
                graph, most = encoded.graph, goal_of(settings, schema, encoded)
                for parts, method in itertools.product(sorted(set(options.parts)), _METHODS):
                    progress.report(f"{method}, {parts:,} parts")
                    owners = _owners(runner, graph, dataclasses.replace(most, parts=parts), method)
                    written = write_shards(work, runner, schema, graph, owners, parts, nodes, to)
                    clear_shards(to.folder)
                    loads = written.parts
                    costs = int(loads["cut_edges"].sum()), int(loads["messages"].sum())
                    balance = imbalance(loads["vertices"]), imbalance(loads["edges"])
                    largest = int(loads["bytes"].max())
                    candidates.append(
                        Candidate(parts, method, hub_degree != "off", *costs, *balance, largest)
                    )
                graph.edges.drop()
                clear_data(work.folder / "plan")
    candidates.sort(key=lambda c: (c.parts, c.method, c.hubs))
    return Plan(options, most.totals[0], most.totals[1], candidates)


def _owners(runner: Runner, graph: PackedGraph, goal: Goal, method: str) -> Owners:
    if method != "hash":
        return find_owners(runner, graph, goal, method, lambda _: None)
    assignment = runner.dataset(graph.blocks)  # Handles hold the hash cut of one part count only.
    runner.run(_by_hash, graph.blocks, graph, goal.parts, assignment)
    return Owners(assignment)


def _by_hash(number: int, graph: PackedGraph, parts: int, assignment: Dataset) -> None:
    own = graph.vertices.load(number)
    assignment.save(
        number, part=(own["hash"] % parts).astype("int16"), place=dense_id(own["handle"])
    )
