"""Run the analytics on a staged graph whose vertices have handles."""

import dataclasses

from graphframes import GraphFrame
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import ArrayColumn
from graphpipe.limits import ID_MASK
from graphpipe.settings.models import ANALYTICS, Settings
from graphpipe.settings.schema import Schema
from graphpipe.spark.checkpoints import checkpointing
from graphpipe.spark.work import Frame, Work, union
from graphpipe.stages.analytics import algorithms
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.handles import Handles, edge_handles

_DTYPES = {"pagerank": "float32", "component": "int64", "distances": "int32"}
Scores = dict[str, Frame]
"""By node type: the user's `id`, and a column for each of the analytics."""


def _dense(column: str) -> Column:
    return F.col(column).bitwiseAND(ID_MASK)


def score(work: Work, schema: Schema, degrees: Degrees, handles: Handles) -> Scores:
    landmarks = [_landmark(work, schema, handles, text) for text in schema.settings.landmarks]
    work.size_shuffles(sum(map(degrees.profile.edges, schema.edge_types)))
    edges, scores = work.write("scores/edges", _edges(work, schema, degrees, handles)), []
    vertices = union(
        [handles.of(work, n).select(_dense("handle").alias("id")) for n in schema.nodes]
    )
    with checkpointing(work.spark, work.fresh("checkpoints")):
        graph = GraphFrame(vertices, work.read(edges))
        for name in schema.settings.analytics:
            column = F.col(ANALYTICS[name])
            if name == "pagerank":
                found = algorithms.pagerank(graph, schema.settings.pagerank_error)
            elif name == "components":
                found = algorithms.components(graph)
            else:
                found = algorithms.distances(graph, list(dict.fromkeys(landmarks)))
                column = algorithms.as_list(landmarks)
            rows = found.select(F.col("id").alias("dense"), column.alias(ANALYTICS[name]))
            scores.append(work.write(f"scores/{name}", rows))
            found.unpersist()
    typed = []
    for node_type in schema.nodes:
        rows = handles.of(work, node_type).select("id", _dense("handle").alias("dense"))
        for frame in scores:
            rows = rows.join(work.read(frame).hint("shuffle_hash"), "dense", "inner")
        typed.append(rows.drop("dense"))
    frames = work.write_all("analytics", [(rows, {}) for rows in typed])
    for frame in (edges, *scores):
        work.remove(frame)
    return dict(zip(schema.nodes, frames, strict=True))


def _edges(work: Work, schema: Schema, degrees: Degrees, handles: Handles) -> DataFrame:
    """Return the edges of all types that training may see, between dense ids."""
    frames = [work.spark.range(0).selectExpr("id AS src", "id AS dst")]
    for edge in filter(degrees.profile.edges, schema.edge_types):
        source = schema.edge_types[edge.source]
        given = edge_handles(work, degrees, handles, source)
        given = given.where(degrees.staged.is_visible(schema, source.name))
        ends = [_dense(end) for end in ("src", "dst")]
        forward, back = (given.select(*ends[::step]).toDF("src", "dst") for step in (1, -1))
        frames.append(back if edge.reverse_of and not edge.undirected else forward)
        if edge.undirected:
            frames.append(back.where(F.col("src") != F.col("dst")))
    return union(frames)


def _landmark(work: Work, schema: Schema, handles: Handles, text: str) -> int:
    """Return the dense id of `ID`, or in a graph of several node types of `TYPE:ID`."""
    node_type, _, vertex = (
        text.partition(":") if len(schema.nodes) > 1 else (schema.node_types[0], "", text)
    )
    if node_type not in schema.nodes:
        raise InputError(
            f"Write the landmark {text!r} as TYPE:ID, with one of {', '.join(schema.nodes)}."
        )
    matching = handles.of(work, node_type).where(F.col("id").cast("string") == vertex)
    if not (found := matching.select(_dense("handle")).collect()):
        raise InputError(
            f"The landmark {text!r} is not a vertex of the graph. Correct or remove it."
        )
    return int(found[0][0])


def as_features(scores: DataFrame, node: NodeAttributes, settings: Settings) -> NodeAttributes:
    features = dict(node.stored.features)
    for column in (ANALYTICS[name] for name in settings.analytics):
        shape = (len(settings.landmarks),) if column == "distances" else ()
        features[column] = ArrayColumn(column, column, _DTYPES[column], shape)
    joined = scores if node.frame is None else node.frame.join(scores, "id", "inner")
    stored = dataclasses.replace(node.stored, features=features)
    return dataclasses.replace(node, stored=stored, frame=joined)
