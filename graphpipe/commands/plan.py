"""Measure each candidate by making it, in the work folder. Staging, degrees and ids are shared."""

import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Mapping

from pyspark.sql import SparkSession

from graphpipe.blocks.exchange import Listed, one_each
from graphpipe.blocks.runner import silent
from graphpipe.format.attributes import TRAIN
from graphpipe.format.layout import SHARDS
from graphpipe.format.manifest import Manifest
from graphpipe.format.metrics import imbalance
from graphpipe.partitioner.methods import find_owners
from graphpipe.pipeline import stages
from graphpipe.pipeline.describe import describe_shards
from graphpipe.pipeline.opening import open_scratch
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.report import epochs
from graphpipe.report.costs import Candidate, Plan
from graphpipe.report.estimate import Job
from graphpipe.sampling.traffic import Fetched, fetched
from graphpipe.settings.models import Settings
from graphpipe.settings.plan import PlanOptions
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.encode import Encoded, encode
from graphpipe.stages.shards.writer import write_shards
from graphpipe.storage.location import Location

_STAGES = *stages.STATISTICS, stages.check
_HUBS = ("hubs on", "hubs off")
_METHODS = ("hash", "label-propagation")


def make_plan(spark: SparkSession, settings: Settings, options: PlanOptions) -> Plan:
    """`settings.parts` is the highest of the part counts."""
    progress = Progress(["open", *_STAGES, *_HUBS], engine_of(spark))
    candidates: list[Candidate] = []
    with borrowed(spark), contextlib.ExitStack() as stack:
        job = open_scratch(spark, stack, settings, progress)
        job.run(_STAGES)
        job.runner.report = silent  # A stage here has many runs.
        on = "auto" if settings.hub_degree == "off" else settings.hub_degree
        for name, hub_degree in zip(_HUBS, (on, "off"), strict=True):
            with progress.stage(name):
                hashed = job.schema.given(hub_degree=hub_degree, method="hash")  # For any parts.
                job[stages.ids] = encoded = encode(job.runner, hashed, job[stages.degrees])
                if not candidates:
                    if settings.analytics:
                        job[stages.analytics] = stages.analytics(job)
                    job[stages.features] = stages.features(job)
                for parts, method in itertools.product(sorted(set(options.parts)), _METHODS):
                    progress.report(f"{method}, {parts:,} parts")
                    candidates.append(_candidate(job, parts, method, options))
                job.runner.free(encoded)
    candidates.sort(key=lambda c: (c.parts, c.method, c.hubs))
    cores = options.cores or job.work.cores
    return Plan(options, _job(settings, encoded, job[stages.features], cores), candidates)


def _job(
    settings: Settings, encoded: Encoded, nodes: Mapping[str, NodeAttributes], cores: int
) -> Job:
    graph, (vertices, edges) = encoded.graph, encoded.totals[:2]
    widths = [*graph.extra_bytes, *(node.stored.row_bytes for node in nodes.values())]
    features = sum(map(operator.mul, [*graph.edge_counts, *graph.vertex_counts], widths))
    return Job(edges, vertices, features, cores, settings.block_edges, settings.driver_edges)


def _candidate(job: Pipeline, parts: int, method: str, wanted: PlanOptions) -> Candidate:
    runner, folder = job.runner, job.work.folder / SHARDS
    degrees, encoded, nodes = job[stages.degrees], job[stages.ids], job[stages.features]
    goal = dataclasses.replace(stages.goal_of(job), parts=parts)
    owners = find_owners(runner, encoded.graph, goal, method)
    schema = job.schema.given(parts=parts, edge_table=False)
    shards = write_shards(runner, schema, degrees, encoded, owners, nodes, folder)
    runner.free(owners)
    loads, sampled = shards.parts, {}
    stored = describe_shards(job.schema, job.inputs.id_types, nodes, encoded, shards)
    cut_edges, message = int(loads["cut_edges"].sum()), wanted.message_bytes or epochs.MESSAGE_BYTES
    seeds, lengths = int(loads[TRAIN].sum()), degrees.profile.rows.values()
    rows = epochs.sampled_rows(lengths, seeds, cut_edges, parts, wanted.batch_size)
    if wanted.fanouts:
        (found,) = runner.run(_fetched, folder, one_each([stored]), wanted)
        rows = found.rows
        sampled = {"sampled_rows": found.rows, "sampled_bytes": found.bytes}
    busiest = int(max(loads[f"messages_{way}"].max() for way in ("sent", "received")))
    return Candidate(
        parts=parts,
        method=method,
        hubs=goal.split_hubs,
        cut_edges=cut_edges,
        messages=int(loads["messages"].sum()),
        vertex_imbalance=imbalance(loads["vertices"]),
        edge_imbalance=imbalance(loads["edges"]),
        largest_shard_bytes=int(loads["bytes"].max()),
        epoch=epochs.Epoch.of(stored, busiest, rows, message),
        **sampled,
    )


def _fetched(folder: Location, stored: Manifest, wanted: PlanOptions) -> Listed[Fetched]:
    return Listed(fetched(folder, stored, wanted.fanouts, wanted.batch_size))
