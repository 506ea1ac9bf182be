"""The attributes of every vertex of a node type, ready to be joined by id."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import SPLIT, TIME, Attributes, Times
from graphpipe.format.times import ALWAYS
from graphpipe.settings.models import NodeSource
from graphpipe.settings.schema import Schema
from graphpipe.spark.work import Work
from graphpipe.stages.degrees.columns import LISTED
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.fitting import Earlier, with_transforms
from graphpipe.stages.inputs import features, times
from graphpipe.stages.inputs.splits import hashed_split, of_split_names, split_names


@dataclass(frozen=True)
class NodeAttributes:
    stored: Attributes
    frame: DataFrame | None
    """`id` and the attributes, if there are any."""
    warnings: list[str] = field(default_factory=list)

    def transformed(self, schema: Schema, name: str, earlier: Earlier) -> "NodeAttributes":
        if self.frame is None:
            return self
        wanted, stored = schema.nodes[name].transforms, self.stored.keeping_classes(earlier.classes)
        stored, warnings = with_transforms(self.frame, stored, wanted, earlier, name)
        return NodeAttributes(stored, self.frame, self.warnings + warnings)


def node_attributes(work: Work, schema: Schema, degrees: Degrees, node_type: str) -> NodeAttributes:
    """Needs the degrees, which tell what vertices there are beyond those in the table."""
    source, staged = schema.nodes[node_type], degrees.staged
    if not source.has_attributes:
        return NodeAttributes(Attributes(), None)
    everyone = work.read(degrees.frames[node_type])
    frame, title = everyone.select("id"), node_type
    if node_type in staged.nodes:
        frame, title = work.read(staged.nodes[node_type]), staged.titles[f"nodes/{node_type}"]
        if degrees.frames[node_type].rows > staged.nodes[node_type].rows:
            added = everyone.where(F.col(LISTED) == 0).select("id")
            frame = frame.unionByName(added, allowMissingColumns=True)
            title += ", with the vertices added from edges,"
    node = checked_attributes(frame, schema, node_type, title)
    timed = (edges.attributes.times for edges in staged.edges)
    check_timeline(node_type, node.stored, (own.are_moments for own in timed if own))
    return node


def with_drawn_split(frame: DataFrame, schema: Schema, node_type: str) -> DataFrame:
    ratios = schema.nodes[node_type].split
    if not isinstance(ratios, dict) or schema.splits_when_staged(node_type):
        return frame
    return frame.withColumn(SPLIT, hashed_split(schema, ratios, F.col("id")))


def checked_attributes(
    frame: DataFrame, schema: Schema, node_type: str, title: str
) -> NodeAttributes:
    if not (source := schema.nodes[node_type]).has_attributes:
        return NodeAttributes(Attributes(), None)
    frame, dates, found = _with_integer_times(frame, source, title)
    frame, widths, warnings = features.checked_values(frame, source, title, schema.settings)
    splits = split_names(frame, source, title)
    frame = with_drawn_split(frame, schema, node_type)
    warnings += of_split_names(splits, title, of_edges=False)
    stored = features.describe(frame, source, title, widths, splits, schema.settings)
    forms = {n: replace(v, is_moment=v.column in dates) for n, v in stored.features.items()}
    return NodeAttributes(replace(stored, features=forms, times=found), frame, warnings)


def _with_integer_times(
    frame: DataFrame, source: NodeSource, title: str
) -> tuple[DataFrame, list[str], Times | None]:
    """Unwrap what `time_column` made. Also return the features that are dates."""
    found = None
    if source.time:
        listed = frame.where(F.isnotnull(TIME))  # One that was added from edges has no struct.
        span = times.span_of(times.with_integer_times(listed), listed, source.time, title)
        frame, found = (
            times.with_integer_times(frame).fillna({TIME: ALWAYS}),
            Times(span.are_moments),
        )
    dates = [name for name, kind in frame.dtypes if kind.startswith("struct")]
    for name in dates:
        frame = frame.withColumn(name, F.col(f"{name}.moment"))
    return frame, dates, found


def check_timeline(name: str, node: Attributes, edges: Iterable[bool]) -> None:
    """Take whether the times of each edge type that has any are moments."""
    if node.times and {*edges} - {node.times.are_moments}:
        raise InputError(
            f"The times of {name} and of the edges share one timeline, but only some are moments. "
            "Give the integers the time_unit that they are in: s, ms, us or ns."
        )
