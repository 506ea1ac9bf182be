"""Count the degrees of the previous run's edges with the change, and pack them on the way."""

from dataclasses import replace

from graphpipe.blocks.runner import scoped
from graphpipe.errors import UnknownChangeError
from graphpipe.format.arrays import NodePaths
from graphpipe.settings.schema import Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.stages.changes import attributes
from graphpipe.stages.changes.resolving import Kind, resolve
from graphpipe.stages.changes.rows import check_is_small
from graphpipe.stages.changes.sifting import Reading, sift
from graphpipe.stages.changes.stored import is_read, plan_reading
from graphpipe.stages.changes.tallies import recount
from graphpipe.stages.degrees.counts import End, IdTable, count_ids
from graphpipe.stages.degrees.degrees import (
    Degrees,
    Merged,
    bucket_folders,
    bucket_ids,
    id_tables,
    profiled,
    types_that_drop,
)
from graphpipe.stages.ids.encode import packers_of
from graphpipe.stages.inputs.previous import IdRange, OldRun
from graphpipe.stages.inputs.stage import Staged

_ASKERS = 4
"""About how many chunks name a vertex. That sizes the buckets."""


@scoped
def merge_change(runner: SparkRunner, schema: Schema, staged: Staged, old: OldRun) -> Degrees:
    """Raises `UnknownChangeError` if it turns out that all must be read."""
    check_is_small(staged)
    work = runner.work
    sources, warnings = attributes.as_before(work, schema, staged, old)
    if fault := old.fault(runner, is_read):
        raise UnknownChangeError(fault)

    ranges = [some for some in old.id_ranges(staged.id_types) if some.file]
    tables = [*id_tables(schema, staged)]
    first_old = sum(max(len(table.files), 1) for table in tables)
    tables += _old_ids(schema, old, ranges)
    named = bucket_folders(work, staged, "change/ids")
    routes = count_ids(runner, tables, named, bucket_ids(work))
    reading = Reading(*plan_reading(schema, old, sources, work.chunk_rows))
    by_chunk = dict(enumerate(ranges, first_old))
    sifted = sift(runner, routes, packers_of(schema, sources), by_chunk, reading)

    runner.report("applying the change", 0.7)
    kinds = [Kind(edge.undirected, sources[edge.source].row_bytes) for edge in schema.edge_types]
    resolved, added = resolve(runner, sifted.loose, sifted.loose_sizes, kinds, work.chunk_rows)
    chunks = sifted.settled + resolved
    sources, more = attributes.of_all(runner, schema, chunks, sources, staged.titles)
    edges = [replace(e, attributes=a) for e, a in zip(staged.edges, sources, strict=True)]
    warnings = list(dict.fromkeys([*staged.warnings, *warnings, *more]))
    staged = replace(staged, edges=edges, warnings=warnings)

    files = [named[t].folder / f"{n}.parquet" for n, t in enumerate(routes.bucket_types)]
    types = bucket_folders(work, staged, "degrees")
    routes = recount(runner, schema, chunks, routes, files, types)
    runner.release(files)
    work.size_shuffles(staged.ids)
    degrees = profiled(runner, schema, staged, types, routes)
    if types_that_drop(work, degrees, schema.settings.unknown_vertices):
        raise UnknownChangeError("edges name vertices that are not listed, and must be dropped")
    removed = old.manifest["metrics"]["edges"] + added - sum(rows for _, rows in chunks.sizes)
    return replace(degrees, merged=Merged(chunks.edges, chunks.sizes, added, removed))


def _old_ids(schema: Schema, old: OldRun, ranges: list[IdRange]) -> list[IdTable]:
    tables = []
    for number, name in enumerate(schema.nodes):
        if own := [some for some in ranges if some.node_type == number]:
            stored = sum(
                files[NodePaths(name).ids]["size"] for files in old.manifest["files"].values()
            )
            size = _ASKERS * max(stored, 8 * sum(len(some.rows) for some in own))
            files, ends = [some.file for some in own if some.file], (End("id", number, "old"), None)
            tables.append(IdTable(files, {"id": size}, ends, own))
    return tables
