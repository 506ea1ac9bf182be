"""The run that an incremental run starts from, matched to this one by id."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.layout import Table
from graphpipe.format.manifest import Manifest, find_manifest, read_manifest
from graphpipe.lifecycle.delta import read_table
from graphpipe.reading.published import published_ids
from graphpipe.spark.work import Frame, Work
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.fitting import Earlier
from graphpipe.storage.location import Location

_LEAST_KNOWN = 0.5
"""With fewer of the vertices in the previous run, its parts are no use as a start."""


@dataclass(frozen=True)
class Previous:
    run_id: str
    vertices: dict[str, Frame]
    """By this run's node types: `id`, `previous_global_id` and `previous_part`."""
    offsets: list[np.ndarray]
    """Of each of this run's node types. One that is new had no vertices."""
    known: int
    """How many of this run's vertices it had."""
    is_a_start: bool


def stage_previous(work: Work, degrees: Degrees, output: Location, run_id: str) -> Previous:
    """Copy its vertices, so that it may be pruned while this run goes on."""
    manifest = read_manifest(output, run_id)
    types, frames, offsets, known = manifest["node_types"], {}, [], 0
    work.size_shuffles(2 * (vertices := sum(frame.rows for frame in degrees.frames.values())))
    for name, frame in degrees.frames.items():
        present, table = work.read(frame).select("id"), Table.VERTICES.of(name)
        rows = present.limit(0).select("id", F.lit(0).cast("long"), F.lit(0))
        if name in types and (held := read_table(work.spark, output, table)):
            rows = held.where(F.col("run_id") == run_id).select("id", "global_id", "part")
        rows = rows.toDF("id", "previous_global_id", "previous_part")
        frames[name] = work.write(f"previous/{name}", rows)
        offsets.append(np.array(types[name]["offsets"] if name in types else [0, 0]))
        if frames[name].rows != offsets[-1][-1]:
            raise InputError(
                f"The table {table} has {frames[name].rows:,} rows of the run {run_id!r}, not "
                f"{offsets[-1][-1]:,}. Restore them, or leave out --previous."
            )
        known += present.join(work.read(frames[name]).hint("shuffle_hash"), "id", "semi").count()
    return Previous(run_id, frames, offsets, known, known >= _LEAST_KNOWN * vertices)


def earlier_codes(output: Location, start: str | None) -> dict[str, Earlier]:
    """Return them by node or edge type: of the run to `start` from, or else of the latest."""
    if start:
        manifest: Manifest | None = read_manifest(output, start)
    else:
        latest = published_ids(output)[:1]
        manifest = find_manifest(output, latest[0]) if latest else None
    entries: dict[str, Any] = (
        {**manifest["node_types"], **manifest["edge_types"]} if manifest else {}
    )
    return {name: Earlier.of(entry, refits=not start) for name, entry in entries.items()}
