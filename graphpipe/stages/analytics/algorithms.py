"""PageRank, components and distances on a GraphFrame over int64 ids."""

from graphframes import GraphFrame
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

UNREACHABLE = -1
_RESET = 0.15


def pagerank(graph: GraphFrame, error: float) -> DataFrame:
    """Return `id` and `pagerank`, which sums to 1 and is within the relative `error`.

    GraphX starts every vertex with `_RESET`, and stops passing on changes below `tol`. What a
    vertex so withholds decays by `_RESET` a round, and the ranks are linear in the starts.
    """
    ranks = graph.pageRank(_RESET, tol=error * _RESET**2 / 4).vertices
    total = ranks.agg(F.sum("pagerank")).collect()[0][0]
    return ranks.select("id", (F.col("pagerank") / total).alias("pagerank"))


def components(graph: GraphFrame) -> DataFrame:
    """Return `id` and `component`: the lowest id that it is weakly connected to."""
    return graph.connectedComponents(algorithm="two_phase", broadcastThreshold=-1)


def distances(graph: GraphFrame, landmarks: list[int]) -> DataFrame:
    """Return `id` and `distances`: a map of the hops from each landmark that reaches it."""
    turned = graph.edges.select(F.col("dst").alias("src"), F.col("src").alias("dst"))
    return GraphFrame(graph.vertices, turned).shortestPaths(list(landmarks))  # It measures to them.


def as_list(landmarks: list[int]) -> Column:
    hops = [F.try_element_at("distances", F.lit(landmark).cast("long")) for landmark in landmarks]
    return F.array(*(F.coalesce(hop, F.lit(UNREACHABLE)) for hop in hops))
