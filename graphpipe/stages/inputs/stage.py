"""Copy the inputs into the work folder, and refuse or set aside rows that cannot be stored.

Old versions of a Delta table can vanish, so nothing later reads the table itself.
"""

import dataclasses
import functools
import operator
from dataclasses import dataclass, field

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import LABEL, REPEATS, SPLIT, TIME, Attributes
from graphpipe.reading.visibility import Visibility
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.spark.work import Frame, Work
from graphpipe.stages.inputs import features, labels, times
from graphpipe.stages.inputs.columns import examples
from graphpipe.stages.inputs.copying import blaming, copy_inputs
from graphpipe.stages.inputs.inputs import Input, Inputs
from graphpipe.stages.inputs.splits import edge_split, hashed_split, of_split_names, split_names
from graphpipe.stages.inputs.undirected import CONFLICT, distinct_pairs

SIGN = "sign"
"""Of a row of a change: 1 if it came, and -1 if it went."""
NULL_END = "null_endpoint"
_HAS_NULL_END = "src IS NULL OR dst IS NULL"


@dataclass(frozen=True)
class StagedEdges:
    frame: Frame
    """An undirected source has each distinct pair once, the lower id first."""
    attributes: Attributes

    def with_split(self, rows: DataFrame) -> DataFrame:
        """Add to the frame's rows a split by time, which is not saved."""
        if not self.attributes.timeline:
            return rows
        return rows.withColumn(SPLIT, times.split_by_time(self.attributes))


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
    rows_read: int
    """Of the edge tables, that passed their filters."""
    old_edges: int | None = None
    """The previous run's, if the `edges` are just the rows that have changed since."""
    why_all: str | None = None
    """If there was a previous run, and they are not."""

    @property
    def ids(self) -> int:
        """How many there are to count."""
        edges = sum(source.frame.rows for source in self.edges) + (self.old_edges or 0)
        return 2 * edges + sum(frame.rows for frame in self.nodes.values())

    def is_visible(self, schema: Schema, edge_type: str) -> Column:
        """Mark a source's edges that training may see by default."""
        entries = {}
        for edge, source in zip(schema.edge_types, self.edges, strict=False):
            timed = {"time": held.describe()} if (held := source.attributes.times) else {}
            entries[edge.name] = {"splits": source.attributes.splits, **timed}
        splits, periods = Visibility.of(entries).hidden(edge_type)
        hidden = [F.col(SPLIT).isin(splits).eqNullSafe(True)] if splits else []
        hidden += [F.col(TIME).between(*period) for period in periods]
        return ~functools.reduce(operator.or_, hidden, F.lit(False))


@dataclass
class _Cleaned:
    rows: DataFrame | None = None
    is_changed: bool = False
    """Otherwise the copy is clean as it is."""
    attributes: Attributes = field(default_factory=Attributes)
    dropped: list[Frame] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    span: times.Span | None = None


def stage_inputs(work: Work, schema: Schema, inputs: Inputs, is_change: bool = False) -> Staged:
    """The rows of a change are not yet reduced to distinct pairs, or split by time."""
    prefix = "change/" * is_change
    tables = {key: narrowed(schema, key, t) for key, t in inputs.tables.items()}
    forward = {f"edges/{edge.name}": edge for edge in schema.edge_types[: len(schema.sources)]}
    tables |= {key: _as_stored(schema, edge, tables[key]) for key, edge in forward.items()}
    copies = copy_inputs(work, f"{prefix}staged", tables)
    rows_read = sum(copies[key].rows for key in forward)

    def of_nodes(kind: str) -> dict[str, Frame]:
        return {name: copies[key] for name in schema.nodes if (key := f"{kind}/{name}") in copies}

    work.size_shuffles(max(copies[key].rows for key in forward))
    with work.engine.named("checking the edges"):
        cleaned = {
            k: _clean(work, schema, e, copies[k], inputs.tables[k], prefix)
            for k, e in forward.items()
        }
        if not is_change:
            _split_by_time(schema, cleaned, inputs.titles)
    for key, frame in _write_changed(work, f"{prefix}clean", cleaned, inputs.titles).items():
        work.remove(copies[key])
        copies[key], most = frame, frame.measures.get(REPEATS) or 1
        cleaned[key].attributes = dataclasses.replace(cleaned[key].attributes, most_repeats=most)
    for name, frame in of_nodes("nodes").items():
        if nulls := frame.nulls.get("id"):
            raise InputError(
                f"{inputs.titles[f'nodes/{name}']} has {nulls:,} rows with a "
                "null id. Remove them, or filter them out with this node type's `where`."
            )
    warnings = [warning for copy in cleaned.values() for warning in copy.warnings]
    for name, node in schema.nodes.items():
        if schema.settings.split_labelled_only and node.label and isinstance(node.split, str):
            warnings += _of_unlabelled(work, schema, inputs.tables[f"nodes/{name}"])
    return Staged(
        edges=[StagedEdges(copies[key], copy.attributes) for key, copy in cleaned.items()],
        nodes=of_nodes("nodes"),
        assignments=of_nodes("assignments"),
        dropped=[frame for copy in cleaned.values() for frame in copy.dropped],
        titles=inputs.titles,
        id_types=inputs.id_types,
        warnings=warnings,
        rows_read=rows_read,
    )


def narrowed(schema: Schema, key: str, table: Input) -> Input:
    """Make every missing label null. By default, also take such vertices out of their splits."""
    frame, (kind, name) = labels.with_null_for_missing(table.frame, schema.settings), key.split("/")
    if kind == "nodes" and schema.settings.split_labelled_only and LABEL in frame.columns:
        split = schema.nodes[name].split
        if isinstance(split, dict):
            frame = frame.withColumn(SPLIT, hashed_split(schema, split, F.col("id")))
        frame = (
            frame.withColumn(SPLIT, F.when(F.isnotnull(LABEL), F.col(SPLIT))) if split else frame
        )
    return dataclasses.replace(table, frame=frame)


def _as_stored(schema: Schema, edge: EdgeType, table: Input) -> Input:
    """Do what needs no look at the data on the way, so that usual edges are copied only once."""
    source, frame = schema.sources[edge.source], table.frame
    if source.time:
        frame = times.with_integer_times(frame)
    if isinstance(source.split, dict) and (not edge.undirected or SIGN in frame.columns):
        frame = frame.withColumn(SPLIT, edge_split(schema, edge))
    return dataclasses.replace(table, frame=frame)


def _of_unlabelled(work: Work, schema: Schema, table: Input) -> list[str]:
    rows = labels.with_null_for_missing(table.frame, schema.settings)
    with blaming(work, table):
        count = rows.where(labels.is_idle(rows)).count()
    return [
        f"{count:,} vertices of {table.title} have no label, and so are left out of their splits. "
        "--no-split-labelled-only keeps them."
    ] * bool(count)


def _clean(
    work: Work, schema: Schema, edge: EdgeType, copy: Frame, given: Input, prefix: str
) -> _Cleaned:
    source, dropped = schema.sources[edge.source], []
    title, has_nulls = given.title, bool({"src", "dst"} & copy.nulls.keys())
    is_change = SIGN in given.frame.columns
    is_reduced = edge.undirected and not is_change
    if not (has_nulls or source.has_attributes or is_reduced):
        return _Cleaned()
    edges = copied = work.read(copy)
    if has_nulls:
        broken = edges.where(_HAS_NULL_END)
        if schema.settings.null_endpoints == "refuse":
            raise InputError(
                f"{title} has {broken.count():,} edges with a null end, such as "
                f"{examples(broken.select('src', 'dst'))}. Repair them, or pass "
                "--null-endpoints drop."
            )
        dropped.append(set_aside(work, broken, edge.name, NULL_END, prefix))
        edges = edges.where(f"NOT ({_HAS_NULL_END})")
    edges, widths, warnings = features.checked_values(edges, source, title, schema.settings)
    splits, span = sorted((source.time_split or [])[::2]) or split_names(edges, source, title), None
    if source.time:
        span = times.span_of(edges, given.frame, source.time, title)
    if is_reduced:
        edges = distinct_pairs(edges, source.merge)
        if source.merge in ("sum", "mean") and not warnings:  # A sum can overflow.
            unlabelled = source.model_copy(update={"label": None})
            edges, warnings = features.finite(edges, unlabelled, title, schema.settings)
    if isinstance(source.split, dict) and is_reduced:
        edges = edges.withColumn(SPLIT, edge_split(schema, edge))
    attributes = features.describe(edges, source, title, widths, splits, schema.settings)
    warnings += [] if is_change else of_split_names(splits, title, of_edges=True)
    return _Cleaned(edges, edges is not copied, attributes, dropped, warnings, span)


def _split_by_time(schema: Schema, cleaned: dict[str, _Cleaned], titles: dict[str, str]) -> None:
    """The graph has one timeline, so this waits until all its types are clean."""
    sources = [(source, cleaned[f"edges/{source.name}"]) for source in schema.sources]
    spans = {source.name: edges.span for source, edges in sources if edges.span}
    timelines = {source.name: source.time_split for source, _ in sources if source.time_split}
    rows = {source.name: edges.rows for source, edges in sources if edges.rows}
    count = functools.partial(times.count_in_frames, rows)
    for name, found in times.times_of(spans, timelines, count).items():
        copy = cleaned[key := f"edges/{name}"]
        copy.attributes = dataclasses.replace(copy.attributes, times=found)
        if names := copy.attributes.timeline:
            split = times.split_by_time(copy.attributes)
            (counts,) = rows[name].agg(*(F.count_if(split == n) for n in names)).collect()
            copy.warnings += times.of_empty_splits(names, counts, titles[key])


def _write_changed(
    work: Work, name: str, cleaned: dict[str, _Cleaned], titles: dict[str, str]
) -> dict[str, Frame]:
    changed = {key: copy.rows for key, copy in cleaned.items() if copy.rows and copy.is_changed}
    measures = {CONFLICT: F.count_if(CONFLICT), REPEATS: F.max(REPEATS)}
    measured = [
        (rows, {key: measures[key] for key in measures if key in rows.columns})
        for rows in changed.values()
    ]
    frames = dict(zip(changed, work.write_all(name, measured), strict=True))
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


def set_aside(work: Work, edges: DataFrame, edge_type: str, reason: str, prefix: str = "") -> Frame:
    rows = edges.select(
        F.lit(edge_type).alias("edge_type"),
        F.col("src").cast("string"),
        F.col("dst").cast("string"),
        F.lit(reason).alias("reason"),
        *[SIGN] * (SIGN in edges.columns),
    )
    return work.write(f"{prefix}dropped/{edge_type}/{reason}", rows)
