"""The rows that a run adds to the output's Delta tables."""

import functools
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from pyspark import inheritable_thread_target
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.publish.delta import (
    delete_rows,
    one_writer,
    replace_rows,
    small_frame,
    tables_with_rows,
)
from graphpipe.schema import EdgeType, Schema
from graphpipe.shards.vertices import placed
from graphpipe.sources.previous import earlier_vertices
from graphpipe.sources.stage import Staged
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import degree, total_degree
from graphpipe.stats.profile import Profile
from graphpipe.stats.salting import Salting, salted_join, with_spread
from graphpipe.stats.skew import QUANTILES
from graphpipe.storage import Location

_WRITERS = 4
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
    spark: SparkSession, output: Location, run_id: str, tables: Mapping[str, DataFrame]
) -> None:
    """Leave the run with these rows alone, whatever an earlier attempt wrote under its id.

    Several are written at a time: most of a small Delta write is waiting on the driver.
    """
    write = inheritable_thread_target(spark)(replace_rows)
    with one_writer(output), ThreadPoolExecutor(_WRITERS) as pool:
        for name in set(tables_with_rows(output, run_id)) - set(tables):
            delete_rows(spark, output, name, [run_id])
        # After a failure or a signal, `map` cancels the writes that have not begun.
        list(pool.map(lambda name: write(output, name, run_id, tables[name]), tables))


def statistics_tables(spark: SparkSession, profile: Profile) -> dict[str, DataFrame]:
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
    histogram = spark.createDataFrame(pa.concat_tables(histograms).combine_chunks()).coalesce(1)
    return {"skew": small_frame(spark, skew, _SKEW), "degree_histogram": histogram}


def parts_table(spark: SparkSession, columns: Mapping[str, np.ndarray]) -> DataFrame:
    parts = np.arange(len(columns["vertices"]), dtype=np.int32)
    return spark.createDataFrame(pa.table({"part": parts, **columns})).coalesce(1)


def _degrees(schema: Schema, node_type: str) -> list[Column]:
    return [total_degree(schema, node_type, s).alias(f"{s}_degree") for s in ("in", "out")]


def degrees_table(work: Work, schema: Schema, node_type: str) -> DataFrame:
    return work.read(f"degrees/{node_type}").select("id", *_degrees(schema, node_type))


def vertices_table(work: Work, schema: Schema, node_type: str) -> DataFrame:
    degrees = _degrees(schema, node_type)
    return placed(work, node_type).select("id", "global_id", "part", "is_hub", *degrees)


def moves_tables(work: Work, schema: Schema) -> tuple[dict[str, DataFrame], dict[str, int]]:
    """Match old global ids to new, and count the vertices kept, moved, added and removed."""
    old, new = F.col("previous_part"), F.col("part")
    kinds = {
        "kept": old == new,
        "moved": old != new,
        "added": old.isNull(),
        "removed": new.isNull(),
    }
    measures = {kind: F.count_if(holds) for kind, holds in kinds.items()}
    frames, counts = {}, Counter(dict.fromkeys(kinds, 0))
    for node_type in schema.nodes:
        name, now = f"moves/{node_type}", placed(work, node_type).select("id", "global_id", "part")
        both = earlier_vertices(work, node_type).join(now.hint("shuffle_hash"), "id", "full")
        counts.update(work.keep(name, both, **measures))
        frames[name] = work.read(name)
    return frames, dict(counts)


def edges_table(
    work: Work, schema: Schema, profile: Profile, edge: EdgeType, rows: Location
) -> DataFrame:
    """Give the stored edges of one type their users' ids again."""
    folder = rows / str(schema.edge_types.index(edge))
    stored = with_spread(work.reader.parquet(folder.spark))
    src, dst = ("column", "row") if schema.direction == "in" else ("row", "column")
    ids = {"src": src, "dst": dst, "src_global_id": src, "dst_global_id": dst}
    edges = stored.select(*(F.col(old).alias(new) for new, old in ids.items()), "part", "spread")
    for end, side in (("src", "out"), ("dst", "in")):
        known = placed(work, edge.node_type(side)).select(
            F.col("global_id").alias("key"),
            F.col("id").alias("value"),
            degree(edge, side).alias("degree"),
        )
        salting = Salting(profile.edges(edge), work.tasks)
        edges = salted_join(edges, end, known, salting, profile.sides[edge.name, side].max_degree)
    return edges.select("src", "dst", "part", "src_global_id", "dst_global_id")


def dropped_table(work: Work, staged: Staged) -> dict[str, DataFrame]:
    frames = [work.read(name) for name in staged.dropped]
    return {"dropped_edges": functools.reduce(DataFrame.unionAll, frames)} if frames else {}
