"""The rows that a run adds to the output's Delta tables."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.format.arrays import SIDES
from graphpipe.format.layout import Table, table_folder
from graphpipe.lifecycle.delta import delete_rows, replace_rows, small_frame, tables_with_rows
from graphpipe.lifecycle.runs import run_rows
from graphpipe.lifecycle.small import replace_small
from graphpipe.lifecycle.turns import one_writer
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.spark.executors import frame_of
from graphpipe.spark.session import engine_of, side_by_side
from graphpipe.spark.work import Frame, Work, union
from graphpipe.stages.degrees.columns import HAS_ROW, LISTED, degree, total_degree
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.degrees.profile import Profile
from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread
from graphpipe.stages.degrees.skew import QUANTILES
from graphpipe.stages.ids.previous import Previous
from graphpipe.stages.shards.writer import Shards
from graphpipe.storage.location import Location

Rows: TypeAlias = DataFrame | pa.Table | str
"""A text is the id of a run whose rows to repeat."""
_SKEW = pa.schema(
    {
        "edge_type": pa.string(),
        "side": pa.string(),
        "vertices": pa.int64(),
        "edges": pa.int64(),
        "mean_degree": pa.float64(),
        **dict.fromkeys(QUANTILES, pa.float64()),
        "max_degree": pa.int64(),
        "gini": pa.float64(),
        "top_1_percent_share": pa.float64(),
        "power_law_exponent": pa.float64(),
        "power_law_min_degree": pa.int64(),
        "top_hubs": pa.list_(pa.struct({"id": pa.string(), "degree": pa.int64()})),
        "hot_keys": pa.list_(
            pa.struct({"id": pa.string(), "degree": pa.int64(), "salts": pa.int32()})
        ),
        "join_tasks": pa.int32(),
    }
)


def write_tables(
    spark: SparkSession, output: Location, run_id: str, tables: Mapping[str, Rows]
) -> None:
    """Leave the run with these rows alone, whatever an earlier attempt wrote under its id."""

    def write(name: str, rows: Rows) -> None:
        if isinstance(rows, pa.Table | str):
            if replace_small(table_folder(output, name), run_id, rows):
                return
            if isinstance(rows, str):
                rows = run_rows(spark, output, name, rows).drop("run_id")
            else:
                rows = frame_of(spark, rows)
        with engine_of(spark).named(f"writing {name}"):
            replace_rows(output, name, run_id, rows)

    with one_writer(output), side_by_side(spark) as submit:
        for name in set(tables_with_rows(output, run_id)) - set(tables):
            delete_rows(spark, output, name, [run_id])
        for job in [submit(write, name, rows) for name, rows in tables.items()]:
            job.result()


def statistics_tables(work: Work, degrees: Degrees) -> dict[str, DataFrame]:
    spark, profile, dropped = work.spark, degrees.profile, degrees.staged.dropped
    skew = [
        {
            "edge_type": key[0],
            "side": key[1],
            "top_hubs": profile.top[key],
            "hot_keys": profile.hot[key],
            "join_tasks": profile.tasks,
            **sides.statistics(),
        }
        for key, sides in profile.sides.items()
    ]
    histograms = [
        pa.table(
            {
                "edge_type": pa.repeat(edge_type, len(histogram.degrees)),
                "side": pa.repeat(side, len(histogram.degrees)),
                "degree": histogram.degrees,
                "vertices": histogram.vertices,
            }
        )
        for (edge_type, side), histogram in profile.sides.items()
    ]
    histogram = frame_of(spark, pa.concat_tables(histograms))
    return {
        Table.SKEW: small_frame(spark, skew, _SKEW),
        Table.DEGREE_HISTOGRAM: histogram,
        **({Table.DROPPED_EDGES: union([*map(work.read, dropped)])} if dropped else {}),
    }


def parts_table(columns: Mapping[str, np.ndarray]) -> pa.Table:
    return pa.table({"part": np.arange(len(columns["vertices"]), dtype=np.int32), **columns})


def _with_degrees(
    rows: DataFrame, schema: Schema, node_type: str, *columns: str | Column
) -> DataFrame:
    totals = [total_degree(schema, node_type, side).alias(f"{side}_degree") for side in SIDES]
    return rows.select(*columns, *totals)


def degrees_tables(work: Work, schema: Schema, frames: Mapping[str, Frame]) -> dict[str, DataFrame]:
    return {
        Table.DEGREES.of(name): _with_degrees(work.read(frame), schema, name, "id")
        for name, frame in frames.items()
    }


def shard_tables(
    work: Work, schema: Schema, profile: Profile, shards: Shards, with_added: list[str]
) -> dict[str, DataFrame]:
    """For the node types `with_added` vertices, mark the others, so that a refresh can tell."""
    frames, has_row = {}, (F.col(LISTED) > 0).alias(HAS_ROW)
    for name, frame in shards.placed.items():
        columns: list[str | Column] = ["id", "global_id", "part", "is_hub"]
        columns += [has_row] * (name in with_added)
        frames[Table.VERTICES.of(name)] = _with_degrees(work.read(frame), schema, name, *columns)
    for edge, rows in zip(schema.edge_types, shards.edge_rows, strict=False):
        frames[Table.EDGES.of(edge.name)] = _edges_table(work, schema, profile, shards, edge, rows)
    return frames | {Table.PARTS: frame_of(work.spark, parts_table(shards.parts))}


def moves_tables(
    work: Work, previous: Previous, shards: Shards
) -> tuple[dict[str, DataFrame], dict[str, int]]:
    """Match old global ids to new, and count the vertices kept, moved, added and removed."""
    old, new = F.col("previous_part"), F.col("part")
    kinds = {
        "kept": old == new,
        "moved": old != new,
        "added": old.isNull(),
        "removed": new.isNull(),
    }
    measures, matched = {kind: F.count_if(holds) for kind, holds in kinds.items()}, []
    for name, placed in shards.placed.items():
        now = work.read(placed).select("id", "global_id", "part").hint("shuffle_hash")
        matched.append((work.read(previous.vertices[name]).join(now, "id", "full"), measures))
    frames = dict(zip(shards.placed, work.write_all("moves", matched), strict=True))
    counts = {kind: sum(frame.measures[kind] for frame in frames.values()) for kind in kinds}
    return {Table.MOVES.of(name): work.read(frame) for name, frame in frames.items()}, counts


def _edges_table(
    work: Work, schema: Schema, profile: Profile, shards: Shards, edge: EdgeType, rows: Frame
) -> DataFrame:
    """Give the stored edges of one type their users' ids again."""
    stored = (
        with_spread(work.read(rows))
        if rows.rows
        else work.read(rows).withColumn("spread", F.lit(0))
    )
    src, dst = ("column", "row") if schema.settings.direction == "in" else ("row", "column")
    ids = {"src": src, "dst": dst, "src_global_id": src, "dst_global_id": dst}
    edges = stored.select(*(F.col(old).alias(new) for new, old in ids.items()), "part", "spread")
    for end, side in (("src", "out"), ("dst", "in")):
        known = work.read(shards.placed[edge.node_type(side)]).select(
            F.col("global_id").alias("key"),
            F.col("id").alias("value"),
            degree(edge, side).alias("degree"),
        )
        salting = Salting(rows.rows, work.tasks)
        edges = salted_join(edges, end, known, salting, profile.sides[edge.name, side].max_degree)
    return edges.select("src", "dst", "part", "src_global_id", "dst_global_id")
