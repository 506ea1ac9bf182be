"""The stages that make a run: stage, degrees, dense ids, partition, shards, tables."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import Any, TypeVar

from pyspark.sql import DataFrame

from graphpipe.analytics.staged import as_features, keep_analytics
from graphpipe.attributes import Attributes
from graphpipe.blocks.journal import DATASETS, Files, Journal
from graphpipe.blocks.runners import SparkRunner
from graphpipe.encoding.encode import Encoded, encode
from graphpipe.encoding.handles import name_vertex
from graphpipe.ownership import clear_shards
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hash_cut import hash_cut
from graphpipe.partitioner.methods import find_owners
from graphpipe.partitioner.owners import Owners
from graphpipe.progress import Progress
from graphpipe.publish import tables
from graphpipe.publish.delta import tables_with_rows
from graphpipe.publish.identity import held_id_type
from graphpipe.publish.manifest import balance_warnings, describe_shards
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.shards import layout
from graphpipe.shards.edges import Destination
from graphpipe.shards.writer import Shards, write_shards
from graphpipe.sources.assignment import check_assignments
from graphpipe.sources.features import keeping_classes
from graphpipe.sources.inputs import Inputs, with_frames
from graphpipe.sources.nodes import NodeAttributes, node_attributes
from graphpipe.sources.previous import Previous, stage_previous
from graphpipe.sources.stage import Staged, stage_inputs
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import count_degrees
from graphpipe.stats.profile import Profile, profile_degrees
from graphpipe.stats.tally import Tally
from graphpipe.storage import Location

T = TypeVar("T")
_LEAST_KNOWN = 0.5
"""With fewer of the vertices in the previous run, its parts are no use as a start."""


@dataclass(frozen=True)
class Statistics:
    staged: Staged
    tallies: dict[str, Tally]
    profile: Profile


@dataclass(frozen=True)
class Built:
    entries: dict[str, Any]
    """What the manifest says of the result."""
    profile: Profile
    shards: Shards


@dataclass(frozen=True)
class Pipeline:
    work: Work
    journal: Journal
    settings: Settings
    schema: Schema
    inputs: Inputs
    progress: Progress
    keys: tuple[str, str]
    """The fingerprints of the statistics and of the run."""

    @functools.cached_property
    def runner(self) -> SparkRunner:
        keep = functools.partial(self.journal.keep, key=self.keys[1])
        return SparkRunner(self.work.spark.sparkContext, self.work.folder / DATASETS, keep)

    def _stage(
        self,
        name: str,
        key: str,
        step: Callable[[], T],
        kind: type[T],
        written: Callable[[T], Files] = lambda _: {},
    ) -> T:
        with self.progress.stage(name):
            if self.journal.has(name):
                self.progress.report("kept from earlier work")
            return self.journal.keep(name, step, kind, key, written)

    def statistics(self) -> Statistics:
        work, settings, schema, inputs = self.work, self.settings, self.schema, self.inputs

        def stage() -> Staged:
            return stage_inputs(work, settings, schema, with_frames(work.spark, schema, inputs))

        def count() -> Statistics:
            unknown = settings.unknown_vertices
            tallies = count_degrees(work, self.runner, schema, inputs, staged, unknown)
            return Statistics(staged, tallies, profile_degrees(work, schema))

        staged = self._stage("stage", self.keys[0], stage, Staged)
        return self._stage("degrees", self.keys[0], count, Statistics)

    def node_attributes(self, counted: Statistics) -> dict[str, NodeAttributes]:
        given = self.work, self.settings, self.schema, self.inputs, counted.staged
        return {name: node_attributes(*given, name) for name in self.schema.nodes}

    def edge_attributes(self, counted: Statistics) -> dict[str, Attributes]:
        return {e.name: counted.staged.edge_attributes[e.source] for e in self.schema.edge_types}

    def with_analytics(
        self, nodes: dict[str, NodeAttributes], counted: Statistics
    ) -> dict[str, NodeAttributes]:
        """Add the features that `--analytics` asks for. It needs the dense ids."""
        work, settings = self.work, self.settings
        if not settings.analytics:
            return nodes
        given = work, settings, self.schema, counted.staged, counted.profile
        self.runner.keep("analytics", lambda: keep_analytics(*given), NoneType)
        return {name: as_features(work, settings, name, node) for name, node in nodes.items()}

    def build(self, output: Location, run_id: str, previous_id: str | None) -> Built:
        """Write the shards and the tables."""
        work, settings, schema, key = self.work, self.settings, self.schema, self.keys[1]
        counted = self.statistics()
        nodes = self.node_attributes(counted)
        encoded, previous = self._stage(
            "ids",
            key,
            lambda: self._ids(counted, output, previous_id),
            tuple[Encoded, Previous | None],
        )
        for name, node in nodes.items():
            stored = keeping_classes(node.stored, previous.classes.get(name) if previous else None)
            nodes[name] = dataclasses.replace(node, stored=stored)
        if settings.analytics:
            with self.progress.stage("analytics"):
                nodes = self.with_analytics(nodes, counted)
        goal = goal_of(settings, schema, encoded)
        owners, yardstick, passes = self._stage(
            "partition",
            key,
            lambda: self._partition(encoded, goal, previous),
            tuple[Owners, dict[str, int], int],
        )

        attributes = self.edge_attributes(counted)
        edge_rows = work.folder / "edge-rows" if settings.edge_table else None
        to = Destination(
            layout.run_folder(output, run_id), schema.node_types, attributes, edge_rows
        )
        work.size_shuffles(max(2 * goal.totals[0], goal.totals[1] * settings.edge_table))
        shards = self._stage(
            "shards", key, lambda: self._shards(encoded, owners, nodes, to), Shards, _shard_files
        )
        with self.progress.stage("tables"):
            frames, moves = self._tables(counted, shards, edge_rows), None
            if previous:
                moved, moves = tables.moves_tables(work, schema)
                frames |= moved
            frames |= self._degrees_again(output, run_id)
            tables.write_tables(work.spark, output, run_id, frames)

        attributes = attributes | {name: node.stored for name, node in nodes.items()}
        edges, vertex = owners.heaviest
        heaviest = (name_vertex(work, schema, vertex), edges) if edges > goal.limits[1] else None
        warnings = [*counted.staged.warnings, *(w for n in nodes.values() for w in n.warnings)]
        warnings += balance_warnings(schema, goal, shards, settings.method, heaviest)
        if previous and not _is_a_start(previous, goal):
            warnings.append(
                f"Only {previous.known:,} of the vertices are in the run {previous_id}, so this "
                "run started afresh."
            )
        self.journal.audit()
        entries = {
            "hash_cut": yardstick,
            "dropped_edges": sum(counted.staged.dropped.values()),
            "moves": moves,
            "convergence": {"levels": list(owners.levels), "messages": list(owners.messages)},
            "warnings": warnings,
            **describe_shards(schema, self.inputs.id_types, attributes, encoded, shards, passes),
        }
        return Built(entries, counted.profile, shards)

    def _ids(
        self, counted: Statistics, output: Location, previous_id: str | None
    ) -> tuple[Encoded, Previous | None]:
        work, settings, schema = self.work, self.settings, self.schema
        work.size_shuffles(2 * sum(map(counted.profile.vertices, schema.nodes)))
        check_assignments(work, schema, self.inputs, settings.parts)
        previous = stage_previous(work, schema, output, previous_id) if previous_id else None
        sources = counted.staged, counted.profile, counted.tallies
        extras = ["earlier"] if previous else []
        return encode(work, self.runner, settings, schema, *sources, extras), previous

    def _partition(
        self, encoded: Encoded, goal: Goal, previous: Previous | None
    ) -> tuple[Owners, dict[str, int], int]:
        runner, graph, report = self.runner, encoded.graph, self.progress.report
        earlier = previous.offsets if previous and _is_a_start(previous, goal) else None
        owners = find_owners(runner, graph, goal, self.settings.method, report, earlier)
        return owners, hash_cut(runner, graph), runner.passes

    def _shards(
        self, encoded: Encoded, owners: Owners, nodes: dict[str, NodeAttributes], to: Destination
    ) -> Shards:
        clear_shards(to.folder)  # What a failed attempt left.
        graph, parts = encoded.graph, self.settings.parts
        return write_shards(self.work, self.runner, self.schema, graph, owners, parts, nodes, to)

    def _tables(
        self, counted: Statistics, shards: Shards, edge_rows: Location | None
    ) -> dict[str, DataFrame]:
        work, schema = self.work, self.schema
        frames = {f"vertices/{n}": tables.vertices_table(work, schema, n) for n in schema.nodes}
        frames["parts"] = tables.parts_table(work.spark, shards.parts)
        frames |= tables.statistics_tables(work.spark, counted.profile)
        frames |= tables.dropped_table(work, counted.staged)
        if edge_rows:
            for edge in schema.edge_types:
                rows = tables.edges_table(work, schema, counted.profile, edge, edge_rows)
                frames[f"edges/{edge.name}"] = rows
        return frames

    def _degrees_again(self, output: Location, run_id: str) -> dict[str, DataFrame]:
        """Where `stats` has written degrees under this id, they may be of other input."""
        work, written = self.work, tables_with_rows(output, run_id)
        return {
            table: tables.degrees_table(work, self.schema, name)
            for name, id_type in self.inputs.id_types.items()
            if (table := f"degrees/{name}") in written
            and held_id_type(work.spark, output, table) == id_type
        }


def _shard_files(shards: Shards) -> Files:
    return {
        f"{layout.part_name(part)}/{name}": (record["size"], record["sha256"])
        for part, records in enumerate(shards.files)
        for name, record in records.items()
    }


def _is_a_start(previous: Previous, goal: Goal) -> bool:
    return previous.known >= _LEAST_KNOWN * goal.totals[0]


def goal_of(settings: Settings, schema: Schema, encoded: Encoded) -> Goal:
    return Goal(
        parts=settings.parts,
        totals=tuple(encoded.totals),
        balanced=tuple(name in schema.balance for name in schema.quantities),
        imbalance=settings.imbalance,
        split_hubs=encoded.hub_degree is not None,
        driver_edges=settings.driver_edges,
        seed=settings.seed % 2**64,
    )
