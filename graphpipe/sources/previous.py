"""The run that an incremental run starts from, matched to this one by id."""

from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.publish.delta import read_table
from graphpipe.schema import Schema
from graphpipe.shards.layout import read_manifest
from graphpipe.spark.work import Work
from graphpipe.storage import Location


@dataclass(frozen=True)
class Previous:
    offsets: list[np.ndarray]
    """Of each of this run's node types. One that is new had no vertices."""
    known: int
    """How many of this run's vertices it had."""
    classes: dict[str, list[str] | None]
    """By node type: the names of its label's classes."""


def earlier_vertices(work: Work, node_type: str) -> DataFrame:
    """Return `id`, `previous_global_id` and `previous_part`."""
    return work.read(f"previous/{node_type}")


def stage_previous(work: Work, schema: Schema, output: Location, run_id: str) -> Previous:
    """Copy its vertices, so that it may be pruned while this run goes on."""
    types, offsets, known = read_manifest(output, run_id)["node_types"], [], 0
    for name in schema.nodes:
        present = work.read(f"degrees/{name}").select("id")
        rows = present.limit(0).select("id", F.lit(0).cast("long"), F.lit(0))
        if name in types and (table := read_table(work.spark, output, f"vertices/{name}")):
            rows = table.where(F.col("run_id") == run_id).select("id", "global_id", "part")
        rows = rows.toDF("id", "previous_global_id", "previous_part")
        count = work.keep(f"previous/{name}", rows, rows=F.count(F.lit(1)))["rows"]
        offsets.append(np.array(types[name]["offsets"] if name in types else [0, 0]))
        if count != offsets[-1][-1]:
            raise InputError(
                f"tables/vertices/{name} has {count:,} rows of the run {run_id!r}, not "
                f"{offsets[-1][-1]:,}. Restore them, or leave out --previous."
            )
        known += present.join(
            earlier_vertices(work, name).hint("shuffle_hash"), "id", "semi"
        ).count()
    classes = {name: node["label"]["classes"] for name, node in types.items() if node["label"]}
    return Previous(offsets, known, classes)
