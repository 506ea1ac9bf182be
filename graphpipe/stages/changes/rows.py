"""Stage the rows that the edge tables have gained and lost, each with its `sign`.

    the change = the log's rows that pass the old filter
               + today's rows that pass only the new filter - those that pass only the old one

A row can be in several terms, as when a rewritten file still has it. Then they cancel.
"""

import contextlib
import dataclasses
import functools
import operator
import uuid
from collections.abc import Iterator
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError, StorageError, UnknownChangeError, VanishedError
from graphpipe.format.layout import Table
from graphpipe.format.ownership import clear_data
from graphpipe.lifecycle.delta import read_table
from graphpipe.settings.recorded import reads_edges_alike
from graphpipe.settings.schema import Schema
from graphpipe.spark import sql
from graphpipe.spark.failures import SPARK_ERRORS, cause, raise_if_outage
from graphpipe.spark.work import Frame, Work, union
from graphpipe.stages.changes.log import changed_files
from graphpipe.stages.inputs.delta import Pin, root_of
from graphpipe.stages.inputs.filters import Clock, named_columns
from graphpipe.stages.inputs.inputs import Input, Inputs
from graphpipe.stages.inputs.previous import OldRun
from graphpipe.stages.inputs.stage import NULL_END, SIGN, Staged, stage_inputs
from graphpipe.storage.location import Location
from graphpipe.version import __version__

_LARGE = 0.5
"""A change of more than this share of the rows is no quicker to read than all of them."""
_VACUUMED = "a file with rows that have changed is gone, as after VACUUM"


def stage_change(
    work: Work, schema: Schema, inputs: Inputs, old: OldRun, output: Location
) -> Staged:
    """Vertex tables are staged whole. Raises `UnknownChangeError` if all must be read."""
    _check_settings(schema, inputs, old)
    pins = {f"edges/{s.name}": _pins(work, inputs, old, s.name) for s in schema.sources}
    logs = work.fresh("change/logs")
    with _unless_unreadable(), contextlib.ExitStack() as stack:
        stack.callback(clear_data, logs)
        files = {
            k: changed_files(root_of(work.spark, new), was, new) for k, (was, new) in pins.items()
        }
        if sum(f.size for f in files.values()) > _LARGE * sum(f.table_size for f in files.values()):
            raise UnknownChangeError("over half of the edges' files have changed")
        tables = dict(inputs.tables)
        for key, changed in files.items():
            feed = None
            if changed.actions:
                changed.write(folder := logs / str(uuid.uuid4()))
                reader = work.spark.read.format("delta").option("readChangeFeed", True)
                feed = reader.option("startingVersion", 0).load(folder.spark)
            now = inputs.filters[key].where if key in inputs.filters else None
            tables[key] = _signed(tables[key], feed, old.manifest["inputs"][key].get("where"), now)
        staged = stage_inputs(work, schema, dataclasses.replace(inputs, tables=tables), True)
        dropped = _dropped(work, staged, old, output)
    edges = sum(old.manifest["edge_types"][source.name]["count"] for source in schema.sources)
    return dataclasses.replace(staged, old_edges=edges, dropped=dropped)


def check_is_small(staged: Staged) -> None:
    """How far a filter has slid shows only in the rows."""
    if staged.rows_read > _LARGE * (staged.old_edges or 0):
        raise UnknownChangeError(
            f"{staged.rows_read:,} rows have changed, over half as many as there were"
        )


@contextlib.contextmanager
def _unless_unreadable() -> Iterator[None]:
    """Bad values count too: their rows may be gone again, and if not, a whole read says more."""
    try:
        yield
    except StorageError:
        raise
    except VanishedError:
        raise UnknownChangeError(_VACUUMED) from None
    except (InputError, OSError) as error:
        raise UnknownChangeError(str(error).partition(". ")[0].rstrip(".")) from None
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        raise UnknownChangeError(f"Spark cannot read the change: {cause(error)}") from None


def _check_settings(schema: Schema, inputs: Inputs, old: OldRun) -> None:
    manifest, settings = old.manifest, schema.settings
    types = {name: entry["id_type"] for name, entry in manifest["node_types"].items()}
    # A refresh has its edges from a run that may be older, and that of 0.2.0 had no churn.
    if manifest.get("graphpipe_version") != __version__ or "churn" not in manifest:
        raise UnknownChangeError("another release of graphpipe made the previous run")
    if settings.analytics:
        raise UnknownChangeError("--analytics needs every edge")
    resolved = settings.model_copy(update={"edges": schema.sources}).model_dump(mode="json")
    if not reads_edges_alike(manifest, resolved) or any(
        types.get(name, kind) != kind for name, kind in inputs.id_types.items()
    ):
        raise UnknownChangeError("the previous run read its edges under other settings")
    for edge, source in zip(schema.edge_types, schema.sources, strict=False):
        if edge.undirected and source.merge and source.features:
            raise UnknownChangeError("--merge keeps no single row's features")


def _pins(work: Work, inputs: Inputs, old: OldRun, edge_type: str) -> tuple[Pin, Pin]:
    key = f"edges/{edge_type}"
    before: dict[str, Any] = old.manifest["inputs"][key]
    if not (new := inputs.pins.get(key)) or "table_id" not in before:
        raise UnknownChangeError(f"{edge_type} is not from a Delta table on both nights")
    if key in inputs.hashes or "rows_hash" in before:
        raise UnknownChangeError(f"the filter on {new.table} may keep other rows on each read")
    was = Pin(**{field.name: before[field.name] for field in dataclasses.fields(Pin)})
    if was.table_id != new.table_id:
        raise UnknownChangeError(f"{new.table} is another table than the previous run read")
    if was.version > new.version:
        raise UnknownChangeError(f"the previous run read a later version of {new.table}")
    if before.get("time_zone") not in (None, Clock(work.spark).time_zone):
        raise UnknownChangeError("the previous run's filter went by another time zone")
    return was, new


def _signed(table: Input, feed: DataFrame | None, before: str | None, now: str | None) -> Input:
    """`before` and `now` are the filters."""
    assert table.whole is not None
    terms = [(table.whole.limit(0), F.lit(1))]
    if feed is not None:
        sign = F.when(F.col("_change_type") == "insert", 1).otherwise(-1)
        terms.append((feed.where(before) if before else feed, sign))
    if before != now:
        terms += [(rows, F.lit(1)) for rows in _passing_only(table.whole, now, before)]
        terms += [(rows, F.lit(-1)) for rows in _passing_only(table.whole, before, now)]
    frames = [rows.select(*table.columns, sign.cast("byte").alias(SIGN)) for rows, sign in terms]
    return dataclasses.replace(table, frame=union(frames), title=f"the change to {table.title}")


def _passing_only(table: DataFrame, kept: str | None, other: str | None) -> list[DataFrame]:
    """Return the rows for which `other` is false or null, in a form that lets Delta skip files.

    No statistics say where a condition is null. They do say where a column is, and where none is,
    Spark can mostly prove that the condition is not either. It then reads nothing for those.
    """
    if other is None:
        return []
    rows, fails = table.where(kept) if kept else table, F.expr(other)
    kinds = {field.name: field.dataType for field in table.schema}
    named = [name for name in named_columns(other, dict(table.dtypes)) if _any_value(kinds[name])]
    columns = {name: F.col(sql.identifier(name)) for name in named}
    has_null = functools.reduce(operator.or_, map(F.isnull, columns.values()), F.lit(False))
    never_null = {
        name: F.coalesce(column, F.lit(_any_value(kinds[name])).cast(kinds[name]))
        for name, column in columns.items()
    }
    whole = rows.where(~has_null).withColumns(never_null) if columns else rows
    return [rows.where(~fails | (has_null & F.isnull(fails))), whole.where(F.isnull(fails))]


def _any_value(kind: T.DataType) -> str | None:
    if isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType):
        return "2000-01-01"
    return "0" if isinstance(kind, T.NumericType | T.StringType | T.BooleanType) else None


def _dropped(work: Work, staged: Staged, old: OldRun, output: Location) -> list[Frame]:
    """Carry on the list of the edges with a null end."""
    rows, count = [*map(work.read, staged.dropped)], old.manifest["dropped_edges"]
    if count:
        held = read_table(work.spark, output, Table.DROPPED_EDGES)
        if held is not None:
            held = held.where(F.col("run_id") == old.manifest["run_id"])
            held = held.where(F.col("reason") == NULL_END).select(
                "edge_type", "src", "dst", "reason"
            )
        if held is None or held.count() != count:
            raise UnknownChangeError("edges that were dropped may have their vertices by now")
        rows.append(held.withColumn(SIGN, F.lit(1).cast("byte")))
    if not rows:
        return []
    came, went = (union(rows).where(F.col(SIGN) == sign).drop(SIGN) for sign in (1, -1))
    frame = work.write("change/dropped/all", came.exceptAll(went))
    return [frame] * bool(frame.rows)
