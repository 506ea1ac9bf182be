"""Measure each candidate by making it, in the work folder. Staging, degrees and ids are shared."""

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Mapping

from pyspark.sql import SparkSession

from graphpipe.blocks.exchange import Listed, one_each
from graphpipe.blocks.runner import silent
from graphpipe.format.layout import SHARDS
from graphpipe.format.manifest import Manifest
from graphpipe.format.metrics import imbalance
from graphpipe.partitioner.methods import find_owners
from graphpipe.pipeline.describe import describe_shards
from graphpipe.pipeline.opening import open_scratch
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.stages import Pipeline
from graphpipe.report.costs import Candidate, Plan
from graphpipe.report.estimate import Job
from graphpipe.sampling.traffic import Fetched, fetched
from graphpipe.settings.models import Settings
from graphpipe.settings.plan import PlanOptions
from graphpipe.spark.session import borrowed
from graphpipe.stages.analytics.staged import score
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.encode import Encoded, encode
from graphpipe.stages.shards.writer import ShardOptions, write_shards
from graphpipe.storage.location import Location

_STAGES = ("open", "stage", "degrees", "hubs on", "hubs off")
_METHODS = ("hash", "label-propagation")


def make_plan(spark: SparkSession, settings: Settings, options: PlanOptions) -> Plan:
    """`settings.parts` is the highest of the part counts."""
    progress = Progress(_STAGES)
    candidates: list[Candidate] = []
    with borrowed(spark), contextlib.ExitStack() as stack:
        pipeline = open_scratch(spark, stack, settings, progress)
        degrees = pipeline.degrees(pipeline.stage())
        runner, work, schema = pipeline.runner, pipeline.work, pipeline.schema
        nodes = pipeline.node_attributes(degrees)
        runner.report = silent  # A stage here has many runs.
        on = "auto" if settings.hub_degree == "off" else settings.hub_degree
        for stage, hub_degree in zip(_STAGES[3:], (on, "off"), strict=True):
            with progress.stage(stage):
                chosen = dataclasses.replace(
                    pipeline.encode_options, hub_degree=hub_degree, any_parts=True
                )
                encoded = encode(runner, work, schema, degrees, chosen)
                if settings.analytics and not candidates:
                    scores = score(
                        work, schema, degrees, encoded.handles, pipeline.analytics_options
                    )
                    nodes = pipeline.with_scores(nodes, scores)
                if not candidates:
                    nodes = pipeline.transformed(nodes, encoded)
                for parts, method in itertools.product(sorted(set(options.parts)), _METHODS):
                    progress.report(f"{method}, {parts:,} parts")
                    candidates.append(
                        _candidate(pipeline, degrees, encoded, nodes, parts, method, options)
                    )
                runner.free(encoded)
    candidates.sort(key=lambda c: (c.parts, c.method, c.hubs))
    cores = options.cores or work.cores
    return Plan(options, _job(settings, encoded, nodes, cores), candidates)


def _job(
    settings: Settings, encoded: Encoded, nodes: Mapping[str, NodeAttributes], cores: int
) -> Job:
    graph, (vertices, edges) = encoded.graph, encoded.totals[:2]
    widths = [*graph.extra_bytes, *(node.stored.row_bytes for node in nodes.values())]
    features = sum(map(operator.mul, [*graph.edge_counts, *graph.vertex_counts], widths))
    return Job(edges, vertices, features, cores, settings.block_edges, settings.driver_edges)


def _candidate(
    pipeline: Pipeline,
    degrees: Degrees,
    encoded: Encoded,
    nodes: Mapping[str, NodeAttributes],
    parts: int,
    method: str,
    wanted: PlanOptions,
) -> Candidate:
    runner, work = pipeline.runner, pipeline.work
    goal = dataclasses.replace(pipeline.goal(encoded), parts=parts)
    owners = find_owners(runner, encoded.graph, goal, method)
    options = ShardOptions(work.folder / SHARDS, parts)
    shards = write_shards(runner, work, pipeline.schema, degrees, encoded, owners, nodes, options)
    runner.free(owners)
    loads, sampled = shards.parts, {}
    if wanted.fanouts:
        stored = describe_shards(pipeline.schema, pipeline.inputs.id_types, nodes, encoded, shards)
        (found,) = runner.run(_fetched, options.folder, one_each([stored]), wanted)
        sampled = {"sampled_rows": found.rows, "sampled_bytes": found.bytes}
    return Candidate(
        parts=parts,
        method=method,
        hubs=goal.split_hubs,
        cut_edges=int(loads["cut_edges"].sum()),
        messages=int(loads["messages"].sum()),
        vertex_imbalance=imbalance(loads["vertices"]),
        edge_imbalance=imbalance(loads["edges"]),
        largest_shard_bytes=int(loads["bytes"].max()),
        **sampled,
    )


def _fetched(folder: Location, stored: Manifest, wanted: PlanOptions) -> Listed[Fetched]:
    return Listed(fetched(folder, stored, wanted.fanouts, wanted.batch_size))
