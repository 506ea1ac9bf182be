"""Copy the inputs into the work folder, and refuse or set aside rows that cannot be stored.

Old versions of a Delta table can vanish, so nothing later reads the table itself.
"""

import dataclasses
import hashlib
from dataclasses import dataclass, field

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.attributes import SPLIT, Attributes
from graphpipe.errors import InputError, VanishedError
from graphpipe.schema import EdgeType, Schema
from graphpipe.settings import EdgeSource, Settings
from graphpipe.sources import features, surprises
from graphpipe.sources.columns import examples
from graphpipe.sources.delta import cause
from graphpipe.sources.inputs import Input, Inputs
from graphpipe.sources.splits import edge_split, hashed_split, split_names
from graphpipe.sources.undirected import CONFLICT, distinct_pairs
from graphpipe.spark.failures import is_unreadable
from graphpipe.spark.work import Work

_DATA_ERROR = "22"
"""The class of SQLSTATE for a failed cast, a division by zero and the like."""


@dataclass
class Staged:
    """The names of frames in the work folder."""

    edges: list[str] = field(default_factory=list)
    """Per source. An undirected source has each distinct pair once, the lower id first."""
    rows: list[int] = field(default_factory=list)
    """Of each source."""
    edge_attributes: list[Attributes] = field(default_factory=list)
    nodes: dict[str, str] = field(default_factory=dict)
    listed: dict[str, int] = field(default_factory=dict)
    """The rows of each vertex table."""
    dropped: dict[str, int] = field(default_factory=dict)
    """Frames of `edge_type`, `src`, `dst` and `reason`, and how many rows each has."""
    warnings: list[str] = field(default_factory=list)


def freeze_frames(work: Work, inputs: Inputs) -> Inputs:
    """Copy the inputs that may differ on each read, and hash their rows."""
    tables, hashes = dict(inputs.tables), {}
    for key, table in inputs.tables.items():
        if not table.is_steady:
            cells = [cell for field in table.frame.schema for cell in _cells(field)]
            sums = {
                f"h{n}": F.sum(F.xxhash64(F.lit(n), *cells).cast("decimal(38)")) for n in (0, 1)
            }
            measured = _copy(work, f"given/{key}", table, **sums)
            hashes[key] = hashlib.sha256(repr([table.frame.dtypes, measured]).encode()).hexdigest()
            tables[key] = Input(work.read(f"given/{key}"), table.title, None, True)
    return dataclasses.replace(inputs, tables=tables, hashes=hashes)


def _cells(field: T.StructField) -> list[Column]:
    """Add what Spark's hash passes over: nulls, a list's length, and the sign of a zero."""
    column, element = F.col(field.name), getattr(field.dataType, "elementType", field.dataType)

    def mark(value: Column) -> Column:
        marked = F.when(value.isNull(), 1)
        if isinstance(element, T.FractionalType):
            marked = marked.when((value == 0) & value.cast("string").startswith("-"), 2)
        return marked.otherwise(0)

    if element is field.dataType:
        return [mark(column), column]
    return [F.coalesce(F.array_size(column), F.lit(-1)), F.transform(column, mark), column]


def stage_inputs(work: Work, settings: Settings, schema: Schema, inputs: Inputs) -> Staged:
    staged = Staged()
    for edge in schema.edge_types[: len(schema.sources)]:
        table = inputs.tables[f"edges/{edge.name}"]
        _stage_edges(work, settings, staged, edge, schema.sources[edge.source], table)
    for node_type, source in schema.nodes.items():
        if source.table is not None:
            table, name = inputs.tables[f"nodes/{node_type}"], f"staged/nodes/{node_type}"
            if settings.split_labelled_only and source.label and source.split:
                table = _splitting_the_labelled(table, source.split, settings.seed)
            counts = _copy(work, name, table, rows=_count(), nulls=F.count_if(F.isnull("id")))
            if counts["nulls"]:
                raise InputError(
                    f"{table.title} has {counts['nulls']:,} rows with a null id. Remove them, "
                    "or filter them out with this node type's `where`."
                )
            staged.nodes[node_type], staged.listed[node_type] = name, counts["rows"]
        if table_of_owners := inputs.tables.get(f"assignments/{node_type}"):
            _copy(work, f"staged/assignments/{node_type}", table_of_owners)
    return staged


def _splitting_the_labelled(table: Input, split: str | dict[str, float], seed: int) -> Input:
    names = hashed_split(split, seed, F.col("id")) if isinstance(split, dict) else F.col(SPLIT)
    narrowed = F.when(features.labelled(table.frame), names)
    return dataclasses.replace(table, frame=table.frame.withColumn(SPLIT, narrowed))


def _count() -> Column:
    return F.count(F.lit(1))


def _stage_edges(
    work: Work, settings: Settings, staged: Staged, edge: EdgeType, source: EdgeSource, table: Input
) -> None:
    name, null_end = f"staged/edges/{edge.name}", F.isnull("src") | F.isnull("dst")
    counts = _copy(work, name, table, rows=_count(), nulls=F.count_if(null_end))
    edges = copied = work.read(name)
    if counts["nulls"]:
        if settings.null_endpoints == "refuse":
            raise InputError(
                f"{table.title} has {counts['nulls']:,} edges with a null end, such as "
                f"{examples(edges.where(null_end).select('src', 'dst'))}. Mend them, or pass "
                "--null-endpoints drop."
            )
        set_aside(work, staged, edges.where(null_end), edge.name, "null_endpoint")
        edges = edges.where(~null_end)
    work.size_shuffles(counts["rows"])
    edges, widths = features.completed(edges, source, table.title, settings.fill_value)
    edges, warnings = surprises.non_finite(edges, source, table.title, settings)
    splits = split_names(edges, source, table.title)
    if edge.undirected:
        edges = distinct_pairs(edges, source.merge)
        if source.merge in ("sum", "mean") and not warnings:  # A sum can overflow.
            edges, warnings = surprises.non_finite(edges, source, table.title, settings)
    if isinstance(source.split, dict):
        split = edge_split(source.split, settings.seed, edge.src == edge.dst)
        edges = edges.withColumn(SPLIT, split)
    if edges is not copied:
        name = f"clean/{edge.name}"
        conflict = F.col(CONFLICT) if CONFLICT in edges.columns else F.lit(False)
        counts = work.keep(name, edges, rows=_count(), conflicts=F.count_if(conflict))
        if counts["conflicts"]:
            raise InputError(
                f"--undirected stores a pair once, but {counts['conflicts']:,} pairs in "
                f"{table.title} recur with other features or splits, such as "
                f"{examples(work.read(name).where(conflict).select('src', 'dst'))}. Pass --merge "
                "sum, mean, min or max for the features, and give each pair one split."
            )
    staged.warnings += [*warnings, *surprises.of_split_names(work.read(name), splits, table.title)]
    staged.edges.append(name)
    staged.rows.append(counts["rows"])
    staged.edge_attributes.append(features.describe(edges, source, table.title, widths, splits))


def set_aside(work: Work, staged: Staged, edges: DataFrame, edge_type: str, reason: str) -> None:
    name = f"dropped/{edge_type}/{reason}"
    rows = edges.select(
        F.lit(edge_type).alias("edge_type"),
        F.col("src").cast("string"),
        F.col("dst").cast("string"),
        F.lit(reason).alias("reason"),
    )
    staged.dropped[name] = work.keep(name, rows, rows=_count())["rows"]


def _copy(work: Work, name: str, table: Input, **measures: Column) -> dict[str, int]:
    work.expect_rows_of(table.frame)
    try:
        return work.keep(name, table.frame, **measures)
    except (PySparkException, Py4JJavaError) as error:
        if table.pin and "FAILED_READ_FILE" in str(error) and is_unreadable(error):
            raise VanishedError(
                f"A file of version {table.pin.version} of {table.title} is missing or damaged; "
                "the version may have been vacuumed. Read a newer one under a new --run-id."
            ) from None
        if isinstance(error, PySparkException) and (error.getSqlState() or "")[:2] == _DATA_ERROR:
            raise InputError(f"Reading {table.title} failed: {cause(error)}.") from None
        raise
