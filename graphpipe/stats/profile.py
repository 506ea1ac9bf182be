"""Collect what the driver needs to know of the degrees: histograms and the top hubs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.schema import EdgeType, Schema
from graphpipe.shards.layout import SIDES
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import degree, total_degree
from graphpipe.stats.salting import Salting
from graphpipe.stats.skew import Histogram

_TOP_HUBS = 20


@dataclass(frozen=True)
class Profile:
    sides: dict[tuple[str, str], Histogram]
    """By edge type and side."""
    top: dict[tuple[str, str], list[dict[str, Any]]]
    """The `id`, as text, and `degree` of the largest vertices."""
    rows: dict[str, Histogram]
    """By node type: the edges in each vertex's rows, over all edge types."""
    hot: dict[tuple[str, str], list[dict[str, Any]]]
    """The `id`, `degree` and `salts` of the keys that are hot in a join of `tasks` tasks."""
    tasks: int

    def vertices(self, node_type: str) -> int:
        return self.rows[node_type].count

    def edges(self, edge: EdgeType) -> int:
        return self.sides[edge.name, "in"].edges


def histograms(frame: DataFrame, columns: list[Column]) -> list[Histogram]:
    counted = frame.select(F.posexplode(F.array(*columns))).groupBy("pos", "col").count()
    rows = np.array(sorted(map(tuple, counted.collect())), np.int64).reshape(-1, 3)
    return [Histogram(*rows[rows[:, 0] == n, 1:].T) for n in range(len(columns))]


def profile_degrees(work: Work, schema: Schema) -> Profile:
    profile = Profile({}, {}, {}, {}, work.tasks)
    for node_type in schema.nodes:
        frame = work.read(f"degrees/{node_type}")
        sides = {
            (edge.name, side): degree(edge, side)
            for edge in schema.edge_types
            for side in SIDES
            if edge.node_type(side) == node_type
        }
        row_length = total_degree(schema, node_type, schema.direction)
        *found, profile.rows[node_type] = histograms(frame, [*sides.values(), row_length])
        for (key, column), histogram in zip(sides.items(), found, strict=True):
            profile.sides[key] = histogram
            salting = Salting(histogram.edges, work.tasks)
            hot = int(histogram.vertices[histogram.degrees > salting.threshold].sum())
            count = max(hot, _TOP_HUBS)
            least = max(1, int(histogram.degrees[-count:].min(initial=histogram.max_degree)))
            ranked = frame.select(
                "id", column.alias("degree"), salting.salts(column).alias("salts")
            )
            ranked = ranked.where(F.col("degree") >= least).orderBy(F.desc("degree"), "id")
            top = [row.asDict() | {"id": str(row["id"])} for row in ranked.limit(count).collect()]
            profile.top[key] = [{"id": v["id"], "degree": v["degree"]} for v in top[:_TOP_HUBS]]
            profile.hot[key] = top[:hot]
    return profile
