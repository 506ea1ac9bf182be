"""Reduce an undirected source to each distinct pair and time once, with the lower id first."""

import operator
from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.format.attributes import LABEL, REPEATS, TIME
from graphpipe.spark.failures import input_error

CONFLICT = "conflict"
_COMBINE: dict[str, Callable[[Column, Column], Column]] = {
    "sum": operator.add,
    "mean": operator.add,
    "min": F.least,
    "max": F.greatest,
}


def distinct_pairs(edges: DataFrame, merge: str | None) -> DataFrame:
    """With attributes, add `CONFLICT`: the pair's rows differ in a way that nothing merges.

    Unless something is merged, add `REPEATS`, which counts those rows.
    """
    pairs = edges.withColumns({"src": F.least("src", "dst"), "dst": F.greatest("src", "dst")})
    keys = [name for name in ("src", "dst", TIME) if name in edges.columns]
    if not (others := [name for name in edges.columns if name not in keys]):
        return pairs.groupBy(*keys).count().withColumnRenamed("count", REPEATS)
    kinds = dict(edges.dtypes)
    fixed = [name for name in others if kinds[name] == "string" or name == LABEL or not merge]
    columns = [
        (F.min(name) if name in fixed else _merged(edges.schema[name], merge or "")).alias(name)
        for name in others
    ]
    columns += [F.count("*").alias(REPEATS)] * (fixed == others)
    conflict = F.min(F.struct(*fixed)) != F.max(F.struct(*fixed)) if fixed else F.lit(False)
    return pairs.groupBy(*keys).agg(*columns, conflict.alias(CONFLICT))


def _add_integers(one: Column, other: Column) -> Column:
    """Outside ANSI mode, as on Spark 3.5, a sum would wrap around in silence."""
    fault = "--merge sum exceeds a 64-bit integer. Cast that feature to double."
    return F.coalesce(F.try_add(one, other), input_error(fault))


def _merged(field: T.StructField, merge: str) -> Column:
    is_list = isinstance(field.dataType, T.ArrayType)
    element = getattr(field.dataType, "elementType", field.dataType)
    if merge in ("sum", "mean") and not isinstance(element, T.FractionalType):
        element = T.LongType() if merge == "sum" else T.DoubleType()
    row = (F.col(field.name) if is_list else F.array(field.name)).cast(T.ArrayType(element))
    combine = (
        _add_integers if isinstance(element, T.LongType) and merge == "sum" else _COMBINE[merge]
    )
    rows = F.sort_array(F.collect_list(row))  # Floats must be added in a fixed order.
    result = F.aggregate(
        F.slice(rows, 2, F.size(rows)),
        rows[0],
        lambda a, b: F.zip_with(a, b, lambda x, y: combine(x, y)),
    )
    if merge == "mean":
        result = F.transform(result, lambda total: (total / F.size(rows)).cast(element))
    return result if is_list else result[0]
