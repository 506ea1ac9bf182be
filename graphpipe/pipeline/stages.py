"""The stages of the partition job."""

from dataclasses import dataclass, replace
from types import NoneType

from graphpipe.blocks.journal import Files
from graphpipe.errors import UnknownChangeError
from graphpipe.format.layout import Table, part_name, run_folder, table_folder
from graphpipe.format.manifest import Costs, FileRecords
from graphpipe.lifecycle.delta import has_rows
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.hash_cut import hash_cut
from graphpipe.partitioner.methods import find_owners
from graphpipe.partitioner.owners import Owners
from graphpipe.pipeline import moves, rows
from graphpipe.pipeline.identity import held_id_type
from graphpipe.pipeline.nights import start_of
from graphpipe.pipeline.running import Pipeline
from graphpipe.pipeline.tables import write_tables
from graphpipe.stages.analytics.staged import Scores, as_features, score
from graphpipe.stages.changes.merging import merge_change
from graphpipe.stages.changes.rows import stage_change
from graphpipe.stages.degrees.degrees import Degrees, count_degrees
from graphpipe.stages.features.fitting import Earlier
from graphpipe.stages.features.nodes import NodeAttributes, node_attributes
from graphpipe.stages.ids.encode import Encoded, encode
from graphpipe.stages.ids.previous import earlier_codes
from graphpipe.stages.inputs.inputs import with_frames
from graphpipe.stages.inputs.previous import OldRun
from graphpipe.stages.inputs.stage import Staged, stage_inputs
from graphpipe.stages.shards.writer import Shards, write_shards


def stage(job: Pipeline) -> Staged:
    def work() -> Staged:
        job.inputs = with_frames(job.work.spark, job.schema, job.inputs)
        if not job.start:
            job.runner.report("copying the input", 0, 0.9)
            return stage_inputs(job.work, job.schema, job.inputs)
        job.runner.report(f"reading the change since the run {job.start}", 0, 0.9)
        try:
            old = OldRun.of(job.output, job.start)
            return stage_change(job.work, job.schema, job.inputs, old, job.output)
        except UnknownChangeError as why:
            return _stage_everything(job, why, 0)

    staged = job.checkpointed(work, Staged)
    job.expect(2 * staged.ids)  # A row has two ids, and is stored up to four times.
    return staged


def _stage_everything(job: Pipeline, why: UnknownChangeError, rows_read: int) -> Staged:
    job.runner.report(f"reading everything: {why}", 0, 0.9)
    inputs = with_frames(job.work.spark, job.schema, job.inputs)
    staged = stage_inputs(job.work, job.schema, inputs)
    return replace(staged, why_all=str(why), rows_read=rows_read + staged.rows_read)


def degrees(job: Pipeline) -> Degrees:
    def work() -> Degrees:
        staged = job[stage]
        if job.start and staged.old_edges is not None:
            try:
                return merge_change(
                    job.runner, job.schema, staged, OldRun.of(job.output, job.start)
                )
            except UnknownChangeError as why:
                staged = _stage_everything(job, why, staged.rows_read)
                job.expect(2 * staged.ids)
        return count_degrees(job.runner, job.schema, staged)

    found = job.checkpointed(work, Degrees)
    counts = {name: found.profile.vertices(name) for name in job.schema.nodes}
    job.schema = job.schema.with_large_types(counts)
    return found


STATISTICS = stage, degrees
"""The stages that `graphpipe stats` runs, and that fewer settings shape."""


def check(job: Pipeline) -> dict[str, NodeAttributes]:
    """It comes early, since it refuses bad features."""
    return {
        name: node_attributes(job.work, job.schema, job[degrees], name) for name in job.schema.nodes
    }


def ids(job: Pipeline) -> Encoded:
    counted, start = job[degrees], job.start

    def release_edges(bare: bool) -> None:
        """Edges that carry nothing live on in the id counts, and the others in the packed graph."""
        for source in [] if job.settings.analytics else counted.staged.edges:
            if bare != bool(source.attributes.row_bytes):
                job.runner.release(source.frame.files)

    def work() -> Encoded:
        old = OldRun.of(job.output, start) if start else None
        encoded = encode(job.runner, job.schema, counted, old, earlier_codes(job.output, start))
        job.runner.free(counted.routes)
        release_edges(bare=False)
        return encoded

    job.runner.checkpoint("counted", lambda: release_edges(bare=True), NoneType)
    return job.checkpointed(work, Encoded)


def analytics(job: Pipeline) -> Scores:
    handles = job[ids].handles
    return job.checkpointed(lambda: score(job.work, job.schema, job[degrees], handles), Scores)


def features(job: Pipeline) -> dict[str, NodeAttributes]:
    """Add any scores. Keep the transforms that carry over from an earlier run, and fit the rest."""
    nodes = dict(job[check])
    for name, node in nodes.items():
        if job.settings.analytics:
            node = as_features(job.work.read(job[analytics][name]), node, job.settings)
        nodes[name] = node.transformed(job.schema, name, job[ids].earlier.get(name, Earlier()))
    return nodes


def goal_of(job: Pipeline) -> Goal:
    return Goal(
        parts=job.settings.parts,
        totals=tuple(job[ids].totals),
        balanced=tuple(name in job.schema.balance for name in job.schema.quantities),
        imbalance=job.settings.imbalance,
        split_hubs=job[ids].handles.hub_degree is not None,
        driver_edges=job.settings.driver_edges,
        seed=job.settings.seed % 2**64,
        optional=tuple(map(job.schema.is_optional, job.schema.quantities)),
        for_sampling=job.settings.cut_for == "sampling",
    )


@dataclass(frozen=True)
class Cut:
    owners: Owners
    hash_cut: Costs
    passes: int
    churn: float


def partition(job: Pipeline) -> Cut:
    runner, graph = job.runner, job[ids].graph

    def work() -> Cut:
        start, churn = start_of(job.settings, job[ids], job[degrees].merged)
        owners = find_owners(runner, graph, goal_of(job), job.settings.method, start)
        return Cut(owners, hash_cut(runner, graph, job.settings.parts), runner.passes, churn)

    return job.checkpointed(work, Cut)


def shards(job: Pipeline) -> Shards:
    folder, owners = run_folder(job.output, job.run_id), job[partition].owners

    def work() -> Shards:
        return write_shards(
            job.runner, job.schema, job[degrees], job[ids], owners, job[features], folder
        )

    return job.checkpointed(work, Shards, lambda written: shard_files(written.files))


def tables(job: Pipeline) -> dict[str, int] | None:
    """Return how many vertices were kept, moved, added and removed since the previous run."""
    work, schema, counted, previous = job.work, job.schema, job[degrees], job[ids].previous
    adds = job.settings.unknown_vertices == "add"
    with_added = [name for name, node in schema.nodes.items() if adds and node.table is not None]
    frames = rows.shard_tables(work, schema, counted, job[shards], with_added)
    frames |= rows.statistics_tables(work, counted)
    for name, id_type in job.inputs.id_types.items():
        # Where `stats` has written degrees under this id, they may be of other input.
        folder = table_folder(job.output, table := Table.DEGREES.of(name))
        if has_rows(folder, job.run_id) and held_id_type(job.output, table) == id_type:
            frames[table] = rows.degrees_table(schema, counted, name)
    frames |= moves.tables(counted, previous, job[shards]) if previous else {}
    write_tables(job.runner, job.output, job.run_id, frames)
    return moves.counts(job.runner, counted, previous, job[shards]) if previous else None


def shard_files(files: list[FileRecords]) -> Files:
    return {
        f"{part_name(part)}/{name}": (record["size"], record["sha256"])
        for part, records in enumerate(files)
        for name, record in records.items()
    }
