"""The job: stage, degrees, dense ids, partition, shards, tables, publish."""

import dataclasses
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pyspark.sql import SparkSession

from graphpipe import __version__
from graphpipe.blocks.runners import SparkRunner
from graphpipe.encoding.encode import Encoded, encode
from graphpipe.encoding.handles import name_vertex
from graphpipe.errors import InputError
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hash_cut import hash_cut
from graphpipe.partitioner.methods import find_owners
from graphpipe.progress import Progress
from graphpipe.publish import identity, runs, tables
from graphpipe.publish.manifest import balance_warnings, describe_shards
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.shards import layout
from graphpipe.shards.edges import Destination
from graphpipe.shards.writer import write_shards
from graphpipe.sources.assignment import check_assignments
from graphpipe.sources.inputs import Inputs, open_inputs
from graphpipe.sources.nodes import node_attributes
from graphpipe.sources.stage import freeze_frames, stage_inputs
from graphpipe.spark.session import borrowed
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import count_degrees
from graphpipe.stats.profile import profile_degrees
from graphpipe.storage import Location
from graphpipe.summary import Outcome

STAGES = ("open", "stage", "degrees", "ids", "partition", "shards", "tables", "publish")
_RUN_ID_DIGITS = 16


def run_job(spark: SparkSession, settings: Settings, quiet: bool = False) -> Outcome:
    schema, output = Schema.of(settings), Location.parse(settings.output)
    progress = Progress(STAGES, quiet)
    scratch = Location.parse(settings.work_dir) if settings.work_dir else output / "_work"
    work = Work(spark, scratch / uuid.uuid4().hex)
    with borrowed(spark), work.cleared():
        job = _Job(work, settings, schema, output, progress)
        manifest, repeated = job.complete()
        latest = None
        if not settings.no_publish:
            with progress.stage("publish"):
                latest = runs.publish(spark, output, manifest)
    return Outcome(output, manifest, progress.seconds, repeated, latest)


@dataclass(frozen=True)
class _Job:
    work: Work
    settings: Settings
    schema: Schema
    output: Location
    progress: Progress

    def complete(self) -> tuple[layout.Manifest, bool]:
        """Return the run's manifest, and whether the run was complete already."""
        settings, schema, output = self.settings, self.schema, self.output
        attempt = identity.Attempt.find(output, settings, schema)
        with self.progress.stage("open"):
            done = settings.run_id and layout.manifest_file(output, settings.run_id).exists()
            inputs = open_inputs(self.work.spark, schema, {} if done else attempt.pins)
            settings = settings.model_copy(update={"nodes": inputs.nodes})
            schema = Schema.of(settings, opened=True)
            identity.check_id_types(self.work.spark, output, inputs.id_types)
            self.work.check_shared()
            inputs, hashes = freeze_frames(self.work, inputs)
            fingerprint = identity.fingerprint(settings, schema, inputs.pins, hashes)
        run_id = settings.run_id or fingerprint[:_RUN_ID_DIGITS]
        if layout.manifest_file(output, run_id).exists():
            manifest = layout.read_manifest(output, run_id)
            if manifest["fingerprint"] != fingerprint:
                raise InputError(
                    f"The run {run_id!r} in {output} is complete, and was made from other "
                    "settings or input. Choose another --run-id."
                )
            return manifest, True

        attempt.record(inputs.pins)
        try:
            body = dataclasses.replace(self, settings=settings, schema=schema)._build(
                inputs, run_id
            )
        except InputError:
            attempt.forget()  # The next attempt must see the mended input.
            raise
        versions = {key: dataclasses.asdict(pin) for key, pin in inputs.pins.items()}
        manifest = {
            "format_version": layout.FORMAT_VERSION,
            "run_id": run_id,
            "graphpipe_version": __version__,
            "fingerprint": fingerprint,
            "as_of": attempt.as_of.isoformat(),
            "completed_at": datetime.now(UTC).isoformat(),
            "settings": identity.resolved(settings, schema),
            "inputs": versions | {key: {"rows_hash": value} for key, value in hashes.items()},
            "stage_seconds": dict(self.progress.seconds),
            **body,
        }
        layout.manifest_file(output, run_id).write_json(manifest)
        attempt.forget()
        return manifest, False

    def _build(self, inputs: Inputs, run_id: str) -> dict[str, Any]:
        work, settings, schema, stage = self.work, self.settings, self.schema, self.progress.stage
        runner = SparkRunner(work.spark.sparkContext, work.folder / "blocks")
        with stage("stage"):
            staged = stage_inputs(work, settings, schema, inputs)
        with stage("degrees"):
            tallies = count_degrees(work, runner, schema, inputs, staged, settings.unknown_vertices)
            nodes = {
                n: node_attributes(work, settings, schema, inputs, staged, n) for n in schema.nodes
            }
            check_assignments(work, schema, inputs, settings.parts)
            profile = profile_degrees(work, schema)
        with stage("ids"):
            encoded = encode(work, runner, settings, schema, staged, profile, tallies)
        graph, goal = encoded.graph, self._goal(encoded)
        with stage("partition"):
            owners = find_owners(runner, graph, goal, settings.method, self.progress.report)
            yardstick = hash_cut(runner, graph)
        with stage("shards"):
            folder = layout.run_folder(self.output, run_id)
            folder.remove()  # What a failed attempt left.
            edge_rows = work.folder / "edge-rows" if settings.edge_table else None
            attributes = {e.name: staged.edge_attributes[e.source] for e in schema.edge_types}
            to = Destination(folder, schema.node_types, attributes, edge_rows)
            shards = write_shards(work, runner, schema, graph, owners, goal.parts, nodes, to)
        with stage("tables"):
            frames = {f"vertices/{n}": tables.vertices_table(work, schema, n) for n in schema.nodes}
            frames["parts"] = tables.parts_table(work.spark, shards.parts)
            frames |= tables.statistics_tables(work.spark, profile)
            frames |= tables.dropped_table(work, staged)
            if edge_rows:
                for edge in schema.edge_types:
                    rows = tables.edges_table(work, schema, profile, edge, edge_rows)
                    frames[f"edges/{edge.name}"] = rows
            tables.write_tables(work.spark, self.output, run_id, frames)

        attributes = attributes | {name: node.stored for name, node in nodes.items()}
        edges, vertex = owners.heaviest
        heaviest = (name_vertex(work, schema, vertex), edges) if edges > goal.limits[1] else None
        return {
            "hash_cut": yardstick,
            "dropped_edges": sum(staged.dropped.values()),
            "warnings": balance_warnings(schema, goal, shards, settings.method, heaviest),
            **describe_shards(schema, inputs.id_types, attributes, encoded, shards, runner.passes),
        }

    def _goal(self, encoded: Encoded) -> Goal:
        return Goal(
            parts=self.settings.parts,
            totals=tuple(encoded.totals),
            balanced=tuple(name in self.schema.balance for name in self.schema.quantities),
            imbalance=self.settings.imbalance,
            split_hubs=encoded.hub_degree is not None,
            driver_edges=self.settings.driver_edges,
            seed=self.settings.seed % 2**64,
        )
