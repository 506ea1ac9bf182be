"""The attributes of every vertex of a node type, ready to be joined by id."""

from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.attributes import SPLIT, Attributes
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.sources import features, surprises
from graphpipe.sources.inputs import Inputs
from graphpipe.sources.splits import hashed_split, split_names
from graphpipe.sources.stage import Staged
from graphpipe.spark.work import Work
from graphpipe.stats.degrees import LISTED


@dataclass(frozen=True)
class NodeAttributes:
    stored: Attributes
    frame: DataFrame | None
    """`id` and the attributes, if there are any."""
    warnings: list[str] = field(default_factory=list)


def node_attributes(
    work: Work, settings: Settings, schema: Schema, inputs: Inputs, staged: Staged, node_type: str
) -> NodeAttributes:
    """Needs the degrees, which tell what vertices there are beyond those in the table."""
    source, everyone = schema.nodes[node_type], work.read(f"degrees/{node_type}")
    if not (source.features or source.label or source.split):
        return NodeAttributes(Attributes(), None)
    frame, title = everyone.select("id"), node_type
    if node_type in staged.nodes:
        frame, title = work.read(staged.nodes[node_type]), inputs.titles[f"nodes/{node_type}"]
        if settings.unknown_vertices == "add":
            added = everyone.where(F.col(LISTED) == 0).select("id")
            frame = frame.unionByName(added, allowMissingColumns=True)
            title += ", with the vertices added from edges,"
    frame, widths = features.completed(frame, source, title, settings.fill_value)
    frame, warnings = surprises.non_finite(frame, source, title, settings)
    splits = split_names(frame, source, title)
    if isinstance(source.split, dict) and not schema.splits_when_staged(node_type):
        frame = frame.withColumn(SPLIT, hashed_split(source.split, settings.seed, F.col("id")))
    warnings += surprises.of_labels(frame, splits, title)
    warnings += surprises.of_split_names(frame, splits, title)
    frame = features.with_missing_labels(frame)
    return NodeAttributes(features.describe(frame, source, title, widths, splits), frame, warnings)
