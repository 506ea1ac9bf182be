"""The rows that a run adds to the output's Delta tables."""

import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.format.arrays import SIDES
from graphpipe.format.layout import Table
from graphpipe.pipeline.tables import Derived, Rows
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.spark.work import Frame, Work, union
from graphpipe.stages.degrees.columns import HAS_ROW, LISTED, added_up, degree, total_terms
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.degrees.profile import Profile
from graphpipe.stages.degrees.salting import Salting, salted_join, with_spread
from graphpipe.stages.degrees.skew import QUANTILES
from graphpipe.stages.shards.writer import Shards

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


def statistics_tables(work: Work, degrees: Degrees) -> dict[str, Rows]:
    profile, dropped = degrees.profile, degrees.staged.dropped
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
    return {
        Table.SKEW: pa.Table.from_pylist(skew, _SKEW),
        Table.DEGREE_HISTOGRAM: pa.concat_tables(histograms),
        **({Table.DROPPED_EDGES: union([*map(work.read, dropped)])} if dropped else {}),
    }


def parts_table(columns: Mapping[str, np.ndarray]) -> pa.Table:
    return pa.table({"part": np.arange(len(columns["vertices"]), dtype=np.int32), **columns})


def _of_vertices(
    schema: Schema, degrees: Degrees, name: str, frame: Frame, **kinds: pa.DataType
) -> Derived:
    """Take the `id`, some more columns and the degrees from a frame like the degree frame."""
    terms = {f"{side}_degree": total_terms(schema, name, side) for side in SIDES}
    kinds = {"id": pa.type_for_alias(degrees.staged.id_types[name]), **kinds}
    fields = pa.schema(kinds | dict.fromkeys(terms, pa.int64()))
    return Derived(degrees.files(name, frame), fields, functools.partial(_vertex_columns, terms))


def _vertex_columns(terms: dict[str, list[str]], table: pa.Table) -> dict[str, object]:
    columns = {name: table[name] for name in table.column_names}
    columns |= {HAS_ROW: table[LISTED].to_numpy() > 0} if LISTED in columns else {}
    return columns | {name: added_up(table, of_side) for name, of_side in terms.items()}


def degrees_table(schema: Schema, degrees: Degrees, name: str) -> Derived:
    return _of_vertices(schema, degrees, name, degrees.frames[name])


def shard_tables(
    work: Work, schema: Schema, degrees: Degrees, shards: Shards, with_added: list[str]
) -> dict[str, Rows]:
    """For the node types `with_added` vertices, mark the others, so that a refresh can tell."""
    tables: dict[str, Rows] = {}
    for name, frame in shards.placed.items():
        kinds = {"global_id": pa.int64(), "part": pa.int32(), "is_hub": pa.bool_()}
        kinds |= {HAS_ROW: pa.bool_()} if name in with_added else {}
        tables[Table.VERTICES.of(name)] = _of_vertices(schema, degrees, name, frame, **kinds)
    for edge, rows in zip(schema.edge_types, shards.edge_rows, strict=False):
        edges = _edges_table(work, schema, degrees.profile, shards, edge, rows)
        tables[Table.EDGES.of(edge.name)] = edges
    return tables | {Table.PARTS: parts_table(shards.parts)}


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
