"""The stages, each of which a job can call alone.

This is where settings become each stage's own small options, and where a stage's result is shown
as progress and kept as a checkpoint.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import NoneType
from typing import TypeVar

from pyspark.sql import DataFrame

from graphpipe.blocks.journal import Files
from graphpipe.blocks.parquet import CHECKS_PAGES
from graphpipe.format.layout import Table, part_name
from graphpipe.format.manifest import Costs, FileRecords
from graphpipe.lifecycle.delta import tables_with_rows
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hash_cut import hash_cut
from graphpipe.partitioner.methods import find_owners
from graphpipe.partitioner.owners import Owners
from graphpipe.pipeline import tables
from graphpipe.pipeline.identity import held_id_type
from graphpipe.pipeline.progress import Progress
from graphpipe.settings.models import Settings
from graphpipe.settings.schema import Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Work
from graphpipe.stages.analytics.staged import AnalyticsOptions, Scores, as_features, score
from graphpipe.stages.degrees.degrees import DegreeOptions, Degrees, count_degrees
from graphpipe.stages.features.fitting import Earlier
from graphpipe.stages.features.nodes import NodeAttributes, node_attributes
from graphpipe.stages.ids.encode import Encoded, EncodeOptions, encode
from graphpipe.stages.ids.handles import Handles
from graphpipe.stages.ids.previous import Previous, earlier_codes, stage_previous
from graphpipe.stages.inputs.inputs import Inputs, with_frames
from graphpipe.stages.inputs.stage import Staged, StageOptions, stage_inputs
from graphpipe.stages.inputs.values import ValueOptions
from graphpipe.stages.shards.writer import ShardOptions, Shards, write_shards
from graphpipe.storage.location import Location

T = TypeVar("T")
STATISTICS = ("stage", "degrees")
"""The stages that `graphpipe stats` runs, and that fewer settings shape."""
SMALL_GRAPH = 1_000_000
"""Steps over at most this many edges, or vertices, run on the driver if it may hold them."""


@dataclass(frozen=True)
class Cut:
    owners: Owners
    hash_cut: Costs
    passes: int


@dataclass
class Pipeline:
    work: Work
    runner: SparkRunner
    settings: Settings
    schema: Schema
    """Once the vertices are counted, it also says which of their types are balanced."""
    inputs: Inputs
    progress: Progress

    def checkpointed(
        self,
        name: str,
        work: Callable[[], T],
        kind: type[T],
        written: Callable[[T], Files] = lambda _: {},
    ) -> T:
        def checked() -> T:
            result = work()
            if self.runner.journal and not CHECKS_PAGES:
                self.runner.journal.audit()
            return result

        self.runner.report = self.progress.report
        with self.progress.stage(name, self.work.engine.tasks_done):
            if self.runner.journal and self.runner.journal.has(name):
                self.progress.report("kept from earlier work")
            return self.runner.checkpoint(name, checked, kind, written)

    @property
    def value_options(self) -> ValueOptions:
        settings = self.settings
        return ValueOptions(settings.fill_value, settings.non_finite, settings.negative_labels)

    @property
    def with_added_vertices(self) -> list[str]:
        """The node types that may have vertices beyond those in their tables."""
        adds = self.settings.unknown_vertices == "add"
        return [name for name, node in self.schema.nodes.items() if adds and node.table is not None]

    @property
    def encode_options(self) -> EncodeOptions:
        settings = self.settings
        return EncodeOptions(
            settings.parts,
            settings.hub_degree,
            settings.seed,
            settings.method,
            settings.driver_edges,
            settings.block_edges,
        )

    @property
    def analytics_options(self) -> AnalyticsOptions:
        settings = self.settings
        return AnalyticsOptions([*settings.analytics], settings.landmarks, settings.pagerank_error)

    def stage(self) -> Staged:
        options = StageOptions(self.settings.null_endpoints, self.value_options)

        def work() -> Staged:
            self.runner.report("copying the input", 0, 0.9)
            inputs = with_frames(self.work.spark, self.schema, self.inputs)
            return stage_inputs(self.work, self.schema, inputs, options)

        staged = self.checkpointed("stage", work, Staged)
        most = 2 * staged.ids  # A row has two ids, and is stored up to four times.
        self.runner.on_driver = most <= min(SMALL_GRAPH, self.settings.driver_edges)
        return staged

    def degrees(self, staged: Staged) -> Degrees:
        options = DegreeOptions(self.settings.unknown_vertices)
        degrees = self.checkpointed(
            "degrees",
            lambda: count_degrees(self.runner, self.work, self.schema, staged, options),
            Degrees,
        )
        counts = {name: degrees.profile.vertices(name) for name in self.schema.nodes}
        self.schema = self.schema.with_large_types(counts, self.settings.parts)
        return degrees

    def node_attributes(self, degrees: Degrees) -> dict[str, NodeAttributes]:
        return {
            name: node_attributes(self.work, self.schema, degrees, name, self.value_options)
            for name in self.schema.nodes
        }

    def transformed(
        self, nodes: dict[str, NodeAttributes], encoded: Encoded
    ) -> dict[str, NodeAttributes]:
        """Keep what carries over from an earlier run, and fit the rest."""
        return {
            name: node.transformed(self.schema, name, encoded.earlier.get(name, Earlier()))
            for name, node in nodes.items()
        }

    def ids(self, degrees: Degrees, start: str | None = None) -> Encoded:
        """`start` is a run in the output to match the vertices to."""
        output = Location.parse(self.settings.output)

        def work() -> Encoded:
            previous = stage_previous(self.work, degrees, output, start) if start else None
            options, earlier = self.encode_options, earlier_codes(output, start)
            encoded = encode(
                self.runner, self.work, self.schema, degrees, options, previous, earlier
            )
            self.runner.free(degrees.routes)
            self._release_edges(degrees.staged, bare=False)
            return encoded

        self.runner.checkpoint("counted", lambda: self._release_edges(degrees.staged), NoneType)
        return self.checkpointed("ids", work, Encoded)

    def _release_edges(self, staged: Staged, bare: bool = True) -> None:
        """Edges that carry nothing live on in the id counts, and the others in the packed graph."""
        for source in [] if self.settings.analytics else staged.edges:
            if bare != bool(source.attributes.row_bytes):
                self.runner.release(source.frame.folder)

    def analytics(self, degrees: Degrees, handles: Handles) -> Scores:
        options = self.analytics_options
        return self.checkpointed(
            "analytics", lambda: score(self.work, self.schema, degrees, handles, options), Scores
        )

    def with_scores(
        self, nodes: dict[str, NodeAttributes], scores: Scores
    ) -> dict[str, NodeAttributes]:
        return {
            name: as_features(self.work.read(scores.frames[name]), node, self.analytics_options)
            for name, node in nodes.items()
        }

    def goal(self, encoded: Encoded) -> Goal:
        return Goal(
            parts=self.settings.parts,
            totals=tuple(encoded.totals),
            balanced=tuple(name in self.schema.balance for name in self.schema.quantities),
            imbalance=self.settings.imbalance,
            split_hubs=encoded.handles.hub_degree is not None,
            driver_edges=self.settings.driver_edges,
            seed=self.settings.seed % 2**64,
            optional=tuple(map(self.schema.is_optional, self.schema.quantities)),
        )

    def partition(self, encoded: Encoded, goal: Goal) -> Cut:
        runner, graph, previous = self.runner, encoded.graph, encoded.previous

        def work() -> Cut:
            start = previous.offsets if previous and previous.is_a_start else None
            owners = find_owners(runner, graph, goal, self.settings.method, start)
            return Cut(owners, hash_cut(runner, graph), runner.passes)

        return self.checkpointed("partition", work, Cut)

    def shards(
        self,
        degrees: Degrees,
        encoded: Encoded,
        cut: Cut,
        nodes: dict[str, NodeAttributes],
        folder: Location,
    ) -> Shards:
        options = ShardOptions(folder, self.settings.parts, self.settings.edge_table)

        def work() -> Shards:
            owners = cut.owners
            return write_shards(
                self.runner, self.work, self.schema, degrees, encoded, owners, nodes, options
            )

        return self.checkpointed("shards", work, Shards, lambda shards: shard_files(shards.files))

    def tables(
        self,
        output: Location,
        run_id: str,
        degrees: Degrees,
        shards: Shards,
        previous: Previous | None,
    ) -> dict[str, int] | None:
        """Return how many vertices were kept, moved, added and removed since the `previous` run."""
        work, schema = self.work, self.schema
        with self.progress.stage("tables"):
            frames = tables.shard_tables(
                work, schema, degrees.profile, shards, self.with_added_vertices
            )
            frames |= tables.statistics_tables(work, degrees)
            frames |= self._degrees_again(output, run_id, degrees)
            moved, moves = tables.moves_tables(work, previous, shards) if previous else ({}, None)
            tables.write_tables(work.spark, output, run_id, frames | moved)
        return moves

    def _degrees_again(
        self, output: Location, run_id: str, degrees: Degrees
    ) -> dict[str, DataFrame]:
        """Where `stats` has written degrees under this id, they may be of other input."""
        written = tables_with_rows(output, run_id)
        frames = {
            name: frame
            for name, frame in degrees.frames.items()
            if (table := Table.DEGREES.of(name)) in written
            and held_id_type(self.work.spark, output, table) == self.inputs.id_types[name]
        }
        return tables.degrees_tables(self.work, self.schema, frames)


def shard_files(files: list[FileRecords]) -> Files:
    return {
        f"{part_name(part)}/{name}": (record["size"], record["sha256"])
        for part, records in enumerate(files)
        for name, record in records.items()
    }
