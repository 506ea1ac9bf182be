"""Labels: which are missing, and how that is stored. No label is ever made up."""

import math

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.format.attributes import LABEL, MISSING_CLASS, SPLIT
from graphpipe.limits import MAX_CLASSES
from graphpipe.settings.models import Settings
from graphpipe.stages.inputs.columns import such_as
from graphpipe.stages.inputs.values import is_unusable


def _kind(frame: DataFrame) -> tuple[T.DataType, bool]:
    """Return the type of a label's values, and whether it has a list of them."""
    kind = frame.schema[LABEL].dataType
    return getattr(kind, "elementType", kind), isinstance(kind, T.ArrayType)


def with_null_for_missing(frame: DataFrame, settings: Settings) -> DataFrame:
    """Make null of every way to say that there is no label."""
    if LABEL not in frame.columns:
        return frame
    (element, is_list), label = _kind(frame), F.col(LABEL)
    values, missing = label if is_list else F.array(label), F.lit(False)
    if isinstance(element, T.FractionalType):
        missing = F.forall(values, lambda value: value.isNull() | F.isnan(value))
        if settings.non_finite == "fill":
            missing |= F.exists(values, is_unusable).eqNullSafe(True)
    elif is_list:
        missing = F.forall(values, F.isnull)
    elif isinstance(element, T.LongType) and settings.negative_labels == "missing":
        missing = label < 0
    elif isinstance(element, T.LongType) and settings.negative_labels == "class":
        label = label.cast("string")
    return frame.withColumn(LABEL, F.when(~missing, label))


def is_negative(frame: DataFrame) -> Column:
    return F.col(LABEL) < 0 if dict(frame.dtypes).get(LABEL) == "bigint" else F.lit(False)


def is_idle(frame: DataFrame) -> Column:
    """Mark the rows that are in a split and have no label."""
    has_both = {LABEL, SPLIT} <= set(frame.columns)
    return (F.col(SPLIT) != "") & F.isnull(LABEL) if has_both else F.lit(False)


def check_not_negative(frame: DataFrame, table: str) -> None:
    if dict(frame.dtypes).get(LABEL) == "bigint" and (
        count := frame.where(is_negative(frame)).count()
    ):
        raise InputError(
            f"The label of {table} is negative in {count:,} rows, such as "
            f"{such_as(frame, is_negative(frame))}. Say what that means: --negative-labels missing "
            "for no label, or --negative-labels class to number the classes anew."
        )


def with_missing_labels(frame: DataFrame, width: int | None = None) -> DataFrame:
    """Store null as -1 or NaN. A list is padded with those to its `width`, if that is given."""
    if LABEL not in frame.columns:
        return frame
    element, is_list = _kind(frame)
    if isinstance(element, T.StringType) or (is_list and width is None):
        return frame
    mark = F.lit(math.nan if isinstance(element, T.FractionalType) else MISSING_CLASS).cast(element)
    if not is_list:
        return frame.withColumn(LABEL, F.coalesce(LABEL, mark))
    places = F.sequence(F.lit(1), F.lit(width))
    return frame.withColumn(
        LABEL, F.transform(places, lambda i: F.coalesce(F.try_element_at(LABEL, i), mark))
    )


def classes_of(frame: DataFrame, table: str, settings: Settings) -> dict[str, object]:
    kind = dict(frame.dtypes)[LABEL]
    if kind == "bigint":
        return {"num_classes": frame.agg(F.coalesce(F.max(LABEL) + 1, F.lit(0))).collect()[0][0]}
    if kind != "string":
        return {}
    rows = frame.select(LABEL).dropna().distinct().limit(MAX_CLASSES + 1).collect()
    if len(names := sorted(row[0] for row in rows)) > MAX_CLASSES:
        raise InputError(
            f"The label of {table} has over {MAX_CLASSES:,} classes. Give them as integers, or "
            f'if it is no label, pass --{"edge-" * ("src" in frame.columns)}label "".'
        )
    if settings.negative_labels == "class" and all(n.removeprefix("-").isdecimal() for n in names):
        names.sort(key=int)
    return {"classes": names, "num_classes": len(names)}
