"""Copy the inputs into the work folder, and refuse or set aside rows that cannot be stored.

Old versions of a Delta table can vanish, so nothing later reads the table itself.
"""

import dataclasses
from dataclasses import dataclass

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import SPLIT, Attributes, Times
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.sources import features, surprises
from graphpipe.sources.columns import examples
from graphpipe.sources.copying import copy_inputs
from graphpipe.sources.features import ValueOptions
from graphpipe.sources.inputs import Input, Inputs
from graphpipe.sources.splits import edge_split, hashed_split, split_names
from graphpipe.sources.times import split_by_time, with_integer_times
from graphpipe.sources.undirected import CONFLICT, distinct_pairs
from graphpipe.spark.work import Frame, Work

_NULL_END = "src IS NULL OR dst IS NULL"


@dataclass(frozen=True)
class StageOptions:
    null_endpoints: str
    values: ValueOptions
    seed: int


@dataclass(frozen=True)
class StagedEdges:
    frame: Frame
    """An undirected source has each distinct pair once, the lower id first."""
    attributes: Attributes


@dataclass(frozen=True)
class Staged:
    edges: list[StagedEdges]
    """By source."""
    nodes: dict[str, Frame]
    assignments: dict[str, Frame]
    dropped: list[Frame]
    """Each has `edge_type`, `src`, `dst` and `reason`."""
    titles: dict[str, str]
    """As `Inputs` has them, and so with `id_types`."""
    id_types: dict[str, str]
    warnings: list[str]

    @property
    def ids(self) -> int:
        """How many there are to count."""
        return 2 * sum(s.frame.rows for s in self.edges) + sum(f.rows for f in self.nodes.values())


@dataclass(frozen=True)
class _Cleaned:
    rows: DataFrame | None
    """None if the copy is clean as it is."""
    attributes: Attributes
    splits: list[str]
    dropped: list[Frame]
    warnings: list[str]


def stage_inputs(work: Work, schema: Schema, inputs: Inputs, options: StageOptions) -> Staged:
    tables = {key: narrowed(schema, key, t, options.seed) for key, t in inputs.tables.items()}
    nulls = {"edges": _NULL_END, "nodes": "id IS NULL", "assignments": "false"}
    measures = {key: {"nulls": F.expr(f"count_if({nulls[key.split('/')[0]]})")} for key in tables}
    copies = copy_inputs(work, "staged", tables, measures)

    def of_nodes(kind: str) -> dict[str, Frame]:
        return {name: copies[key] for name in schema.nodes if (key := f"{kind}/{name}") in copies}

    forward = {f"edges/{edge.name}": edge for edge in schema.edge_types[: len(schema.sources)]}
    work.size_shuffles(max(copies[key].rows for key in forward))
    cleaned = {
        key: _clean(work, schema, edge, copies[key], inputs.titles[key], options)
        for key, edge in forward.items()
    }
    for key, frame in _write_changed(work, cleaned, inputs.titles).items():
        work.remove(copies[key])
        copies[key] = frame
    for name, frame in of_nodes("nodes").items():
        if frame.measures["nulls"]:
            raise InputError(
                f"{inputs.titles[f'nodes/{name}']} has {frame.measures['nulls']:,} rows with a "
                "null id. Remove them, or filter them out with this node type's `where`."
            )
    warnings = [warning for own in cleaned.values() for warning in own.warnings]
    for key, own in cleaned.items():
        if own.splits:
            warnings += surprises.of_split_names(
                work.read(copies[key]), own.splits, inputs.titles[key]
            )
    return Staged(
        edges=[StagedEdges(copies[key], own.attributes) for key, own in cleaned.items()],
        nodes=of_nodes("nodes"),
        assignments=of_nodes("assignments"),
        dropped=[frame for own in cleaned.values() for frame in own.dropped],
        titles=inputs.titles,
        id_types=inputs.id_types,
        warnings=warnings,
    )


def narrowed(schema: Schema, key: str, table: Input, seed: int) -> Input:
    """Take the vertices without a label out of their splits, if that is asked for."""
    kind, _, name = key.partition("/")
    if kind != "nodes" or not (schema.split_labelled_only and schema.nodes[name].label):
        return table
    if not (split := schema.nodes[name].split):
        return table
    names = hashed_split(split, seed, F.col("id")) if isinstance(split, dict) else F.col(SPLIT)
    kept = F.when(features.labelled(table.frame), names)
    return dataclasses.replace(table, frame=table.frame.withColumn(SPLIT, kept))


def _clean(
    work: Work, schema: Schema, edge: EdgeType, copy: Frame, title: str, options: StageOptions
) -> _Cleaned:
    source, dropped = schema.sources[edge.source], []
    if not (copy.measures["nulls"] or source.has_attributes or edge.undirected):
        return _Cleaned(None, Attributes(), [], [], [])
    edges = copied = work.read(copy)
    if copy.measures["nulls"]:
        if options.null_endpoints == "refuse":
            raise InputError(
                f"{title} has {copy.measures['nulls']:,} edges with a null end, such as "
                f"{examples(edges.where(_NULL_END).select('src', 'dst'))}. Mend them, or pass "
                "--null-endpoints drop."
            )
        dropped.append(set_aside(work, edges.where(_NULL_END), edge.name, "null_endpoint"))
        edges = edges.where(f"NOT ({_NULL_END})")
    edges, widths = features.completed(edges, source, title, options.values.fill_value)
    edges, warnings = surprises.non_finite(edges, source, title, options.values)
    splits, times = (
        sorted((source.time_split or [])[::2]) or split_names(edges, source, title),
        None,
    )
    warnings_of_labels = list(surprises.of_labels(edges, [], title))
    if source.time:
        edges, are_moments = with_integer_times(edges, source.time, title)
        times = Times(are_moments)
    if edge.undirected:
        edges = distinct_pairs(edges, source.merge)
        if source.merge in ("sum", "mean") and not warnings:  # A sum can overflow.
            edges, warnings = surprises.non_finite(edges, source, title, options.values)
    if isinstance(source.split, dict):
        edges = edges.withColumn(
            SPLIT, edge_split(source.split, options.seed, edge.src == edge.dst)
        )
    if times and source.time_split:
        edges, times, empty = split_by_time(edges, source.time_split, times.are_moments, title)
        warnings += empty
    edges, warnings = features.with_missing_labels(edges), warnings + warnings_of_labels
    attributes = features.describe(edges, source, title, widths, splits)
    attributes = dataclasses.replace(attributes, times=times)
    return _Cleaned(None if edges is copied else edges, attributes, splits, dropped, warnings)


def _write_changed(
    work: Work, cleaned: dict[str, _Cleaned], titles: dict[str, str]
) -> dict[str, Frame]:
    changed = {key: own.rows for key, own in cleaned.items() if own.rows is not None}
    measured = [
        (rows, {CONFLICT: F.count_if(CONFLICT)} if CONFLICT in rows.columns else {})
        for rows in changed.values()
    ]
    frames = dict(zip(changed, work.write_all("clean", measured), strict=True))
    for key, frame in frames.items():
        if conflicts := frame.measures.get(CONFLICT):
            raise InputError(
                f"--undirected stores a pair once, but {conflicts:,} pairs in {titles[key]} recur "
                "with other features, labels or splits, such as "
                f"{examples(work.read(frame).where(CONFLICT).select('src', 'dst'))}. Pass --merge "
                "sum, mean, min or max for the features, and give each pair one label, split and "
                "category."
            )
    return frames


def set_aside(work: Work, edges: DataFrame, edge_type: str, reason: str) -> Frame:
    rows = edges.select(
        F.lit(edge_type).alias("edge_type"),
        F.col("src").cast("string"),
        F.col("dst").cast("string"),
        F.lit(reason).alias("reason"),
    )
    return work.write(f"dropped/{edge_type}/{reason}", rows)
