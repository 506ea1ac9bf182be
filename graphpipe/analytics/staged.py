"""Run the analytics on a staged graph whose vertices have handles."""

import dataclasses
import functools

from graphframes import GraphFrame
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.analytics import algorithms
from graphpipe.attributes import Attributes, Values
from graphpipe.encoding.handles import HANDLES, edge_handles, handles_of
from graphpipe.errors import InputError
from graphpipe.limits import ID_MASK
from graphpipe.ownership import clear_data
from graphpipe.schema import Schema
from graphpipe.settings import ANALYTICS, Settings
from graphpipe.sources.nodes import NodeAttributes
from graphpipe.sources.stage import Staged
from graphpipe.spark.work import Work
from graphpipe.stats.profile import Profile

_DTYPES = {"pagerank": "float32", "component": "int64", "distances": "int32"}


def _dense(column: str) -> Column:
    return F.col(column).bitwiseAND(ID_MASK)


def results(work: Work, node_type: str) -> DataFrame:
    """Return the user's `id`, and a column for each of the analytics."""
    return work.read(f"analytics/{node_type}")


def keep_analytics(
    work: Work, settings: Settings, schema: Schema, staged: Staged, profile: Profile
) -> None:
    landmarks = [_landmark(work, schema, text) for text in settings.landmarks]
    work.size_shuffles(sum(map(profile.edges, schema.edge_types)))
    work.keep("scores/edges", _edges(work, schema, staged, profile))
    vertices = work.read(HANDLES).select(_dense("handle").alias("id"))
    with algorithms.checkpointing(work.spark, work.folder / "checkpoints"):
        graph = GraphFrame(vertices, work.read("scores/edges"))
        for name in settings.analytics:
            column = F.col(ANALYTICS[name])
            if name == "pagerank":
                found = algorithms.pagerank(graph, settings.pagerank_error)
            elif name == "components":
                found = algorithms.components(graph)
            else:
                found = algorithms.distances(graph, list(dict.fromkeys(landmarks)))
                column = algorithms.as_list(landmarks)
            scores = found.select(F.col("id").alias("dense"), column.alias(ANALYTICS[name]))
            work.keep(f"scores/{name}", scores)
            found.unpersist()
    for node_type in schema.nodes:
        frame = handles_of(work, schema, node_type).select("id", _dense("handle").alias("dense"))
        for name in settings.analytics:
            frame = frame.join(work.read(f"scores/{name}").hint("shuffle_hash"), "dense", "inner")
        work.keep(f"analytics/{node_type}", frame.drop("dense"))
    clear_data(work.folder / "scores")


def _edges(work: Work, schema: Schema, staged: Staged, profile: Profile) -> DataFrame:
    """Return the stored edges of all types, between dense ids."""
    frames = []
    for edge in schema.edge_types:
        name, rows = staged.edges[edge.source], staged.rows[edge.source]
        given = edge_handles(
            work, schema, profile, schema.edge_types[edge.source], work.read(name), rows
        )
        ends = [_dense(end) for end in ("src", "dst")]
        forward, back = (given.select(*ends[::step]).toDF("src", "dst") for step in (1, -1))
        frames.append(back if edge.reverse_of and not edge.undirected else forward)
        if edge.undirected:
            frames.append(back.where(F.col("src") != F.col("dst")))
    return functools.reduce(DataFrame.unionAll, frames)


def _landmark(work: Work, schema: Schema, text: str) -> int:
    """Return the dense id of `ID`, or in a graph of several node types of `TYPE:ID`."""
    node_type, _, own = (
        text.partition(":") if len(schema.nodes) > 1 else (schema.node_types[0], "", text)
    )
    if node_type not in schema.nodes:
        raise InputError(
            f"Write the landmark {text!r} as TYPE:ID, with one of {', '.join(schema.nodes)}."
        )
    matching = handles_of(work, schema, node_type).where(F.col("id").cast("string") == own)
    if not (found := matching.select(_dense("handle")).collect()):
        raise InputError(
            f"The landmark {text!r} is not a vertex of the graph. Correct or remove it."
        )
    return int(found[0][0])


def as_features(
    work: Work, settings: Settings, node_type: str, node: NodeAttributes
) -> NodeAttributes:
    features: dict[str, Values] = {}
    for column in (ANALYTICS[name] for name in settings.analytics):
        shape = (len(settings.landmarks),) if column == "distances" else ()
        features[column] = Values(column, f"features/{column}.npy", _DTYPES[column], shape)
    stored: Attributes = dataclasses.replace(node.stored, features=node.stored.features | features)
    frame = results(work, node_type)
    joined = frame if node.frame is None else node.frame.join(frame, "id", "inner")
    return dataclasses.replace(node, stored=stored, frame=joined)
