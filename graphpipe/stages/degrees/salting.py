"""Join edges to vertices without a straggler, by salting just the keys that are hot."""

import math
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

HOT_KEYS_PER_TASK = 4
"""A key is hot if it holds more than a quarter of a task's fair share of edges."""
_SALTS_PER_TASK = 16
"""Salts are hashed to tasks, so each must be small for the tasks to even out."""
MIN_HOT_EDGES = 1000


@dataclass(frozen=True)
class Salting:
    edges: int
    tasks: int

    @property
    def threshold(self) -> int:
        """Keys with more edges are hot. So there are at most four hot keys per task."""
        return max(self.edges // (self.tasks * HOT_KEYS_PER_TASK), MIN_HOT_EDGES)

    @property
    def _salts_per_edge(self) -> float:
        return self.tasks * _SALTS_PER_TASK / max(self.edges, 1)

    def salts_of(self, hot_degree: int) -> int:
        return math.ceil(hot_degree * self._salts_per_edge)

    def salts(self, degree: Column) -> Column:
        wanted = F.ceil(degree * self._salts_per_edge)
        return F.when(degree > self.threshold, wanted).otherwise(1).cast("int")


def salted_join(
    edges: DataFrame, end: str, vertices: DataFrame, salting: Salting, max_degree: int
) -> DataFrame:
    """Replace the column `end` by the `value` of the vertex with that `key`.

    `vertices` has `key`, `value`, and `degree`: how many edges have that key. An edge whose key
    it lacks gets null. `edges` has a column `spread`, which picks an edge's salt. It must be
    the same whenever a task is retried, or the retry would lose and repeat edges.
    """
    left, right, on = edges.withColumn("key", F.col(end)), vertices, ["key"]
    if max_degree > salting.threshold:
        counted = vertices.withColumn("salts", salting.salts(F.col("degree")))
        hot = counted.where(F.col("degree") > salting.threshold).select("key", "salts")
        left = left.join(F.broadcast(hot), "key", "left").withColumn(
            "salt", F.pmod(F.xxhash64("spread"), F.coalesce("salts", F.lit(1))).cast("int")
        )
        right = counted.withColumn("salt", F.explode(F.sequence(F.lit(0), F.col("salts") - 1)))
        on = ["key", "salt"]
    joined = left.join(right.select(*on, "value").hint("shuffle_hash"), on, "left")
    return joined.select(
        *(F.col("value" if name == end else name).alias(name) for name in edges.columns)
    )


def with_spread(edges: DataFrame) -> DataFrame:
    """Add `spread` to a frame that is read straight from Parquet."""
    return edges.withColumn("spread", F.col("_metadata.row_index"))
