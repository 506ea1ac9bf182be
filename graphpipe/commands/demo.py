"""A generated web-like graph, for the demo and the benchmarks."""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.storage.location import Location

_EDGES = 200_000
_EDGES_PER_PAGE = 12
_SITE = 100
_SITES_PER_TOPIC = 20
_CLASSES = 4
_FEATURES = 16
_HINT = 0.2


def _uniform(stream: int) -> Column:
    """Draw from the row's `id`, so that the graph is the same on any cluster."""
    return F.pmod(F.xxhash64("id", F.lit(stream)), 2**40) / 2**40


def _scrambled(page: Column) -> Column:
    return F.xxhash64(page.cast("long"))


def web_edges(spark: SparkSession, edges: int) -> DataFrame:
    """Pages link within their site (75%), within its topic (15%), or to popular pages."""
    pages = edges // _EDGES_PER_PAGE
    src, reach = F.floor(_uniform(0) * pages), _uniform(1)
    group = F.when(reach < 0.75, _SITE).otherwise(_SITE * _SITES_PER_TOPIC)
    near = F.least(src - src % group + F.floor(_uniform(2) ** 2 * group), F.lit(pages - 1))
    popular = F.floor(F.pow(F.lit(pages), _uniform(3))) * 7919 % pages
    dst = F.when(reach < 0.9, near).otherwise(popular)
    return spark.range(edges).select(_scrambled(src).alias("src"), _scrambled(dst).alias("dst"))


def web_pages(spark: SparkSession, edges: int) -> DataFrame:
    """A page's label is its topic. Its features give a faint hint, and its links say more."""
    label = F.floor(F.col("id") / (_SITE * _SITES_PER_TOPIC)) % _CLASSES
    hints = [
        _uniform(5 + i) + F.when(label == i % _CLASSES, _HINT).otherwise(0)
        for i in range(_FEATURES)
    ]
    split = F.when(_uniform(4) < 0.1, "train").when(_uniform(4) < 0.2, "val").otherwise("test")
    return spark.range(edges // _EDGES_PER_PAGE).select(
        _scrambled(F.col("id")).alias("id"),
        F.array(*hints).cast("array<float>").alias("features"),
        label.alias("label"),
        split.alias("split"),
    )


def write_demo_graph(spark: SparkSession, folder: Location) -> None:
    """Write the Delta tables `edges` and `vertices`. What is already there is left alone."""
    for name, frame in {"edges": web_edges, "vertices": web_pages}.items():
        if not (folder / name).exists():
            frame(spark, _EDGES).write.format("delta").save((folder / name).spark)
