"""Select, check and fill the columns that hold features and labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.format.attributes import (
    LABEL,
    MISSING_CLASS,
    SPLIT,
    TIME,
    Attributes,
    Values,
    feature_column,
)
from graphpipe.format.transforms import CATEGORY
from graphpipe.limits import MAX_CLASSES
from graphpipe.settings.models import EdgeSource, NodeSource, Source
from graphpipe.sources.columns import as_text, examples, find_column
from graphpipe.sources.times import time_column

_DTYPES = {
    "boolean": "bool",
    "byte": "int8",
    "short": "int16",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
}


@dataclass(frozen=True)
class ValueOptions:
    """What to do with features that are null, or not finite."""

    fill_value: float | None
    non_finite: str


def with_usual_columns(source: NodeSource, frame: DataFrame) -> NodeSource:
    """Default to the columns `features`, `label` and `split`, where the table has them."""
    held = {name.lower() for name in frame.columns} - {source.id.lower()}
    usual = {"features": ["features"], LABEL: LABEL, SPLIT: SPLIT}
    chosen = {key: getattr(source, key) for key in usual}
    chosen |= {key: usual[key] for key in usual.keys() & held if chosen[key] is None}
    return source.model_copy(update={key: value or None for key, value in chosen.items()})


def attribute_columns(frame: DataFrame, source: Source, table: str) -> list[Column]:
    """Return a source's attributes under the names that the stages use."""
    columns = []
    for number, name in enumerate(source.features or []):
        read = _categories if source.transforms.get(name) == [CATEGORY] else _numbers
        columns.append(read(frame, name, table).alias(feature_column(number)))
    if isinstance(source, EdgeSource) and source.time:
        columns.append(time_column(frame, source.time, table).alias(TIME))
    if source.label:
        column, kind = find_column(frame, source.label, table)
        if isinstance(kind, T.StringType):
            columns.append(as_text(column).alias(LABEL))
        elif isinstance(kind, T.IntegralType | T.BooleanType):
            columns.append(column.cast("long").alias(LABEL))
        else:
            columns.append(_numbers(frame, source.label, table).alias(LABEL))
    if isinstance(source.split, str):
        column, kind = find_column(frame, source.split, table)
        if not isinstance(kind, T.StringType | T.IntegralType):
            raise InputError(
                f"A split column holds names such as 'train', but {source.split} of {table} "
                f"is {kind.simpleString()}. Cast it to string."
            )
        columns.append(as_text(column.cast("string")).alias(SPLIT))
    return columns


def _categories(frame: DataFrame, name: str, table: str) -> Column:
    column, kind = find_column(frame, name, table)
    whole = isinstance(kind, T.DecimalType) and not kind.scale
    if not (whole or isinstance(kind, T.StringType | T.IntegralType | T.BooleanType)):
        raise InputError(
            f"A category is a string, an integer or a boolean, but {name} of {table} is "
            f"{kind.simpleString()}. Cast it, or choose another transform."
        )
    return as_text(column.cast("string"))


def _numbers(frame: DataFrame, name: str, table: str) -> Column:
    column, kind = find_column(frame, name, table)
    if kind.simpleString() == "vector":
        from pyspark.ml.functions import vector_to_array  # It takes seconds to import.

        return F.when(column.isNotNull(), vector_to_array(column))
    element = kind.elementType if isinstance(kind, T.ArrayType) else kind
    if isinstance(element, T.DecimalType):
        return column.cast("double" if element is kind else "array<double>")
    if element.typeName() not in _DTYPES:
        raise InputError(
            f"{name} of {table} is {kind.simpleString()}, and only numbers, arrays of numbers "
            "and ML vectors can be stored. Give a string the transform category, or leave it out."
        )
    return column


@dataclass(frozen=True)
class Field:
    column: str
    name: str
    """The user's."""
    element: T.DataType
    is_list: bool

    def has(self, fault: Callable[[Column], Column]) -> Column:
        return F.exists(self.column, fault) if self.is_list else fault(F.col(self.column))

    @property
    def holes(self) -> Column:
        return F.isnull(self.column) | self.has(F.isnull)


def numeric_fields(frame: DataFrame, source: Source) -> list[Field]:
    """List the features but categories, and the label."""
    named = {feature_column(n): name for n, name in enumerate(source.features or [])}
    if LABEL in frame.columns:
        named[LABEL] = getattr(source, LABEL)
    kinds = {column: frame.schema[column].dataType for column in named}
    return [
        Field(
            column, named[column], getattr(kind, "elementType", kind), isinstance(kind, T.ArrayType)
        )
        for column, kind in kinds.items()
        if not isinstance(kind, T.StringType)
    ]


def completed(
    frame: DataFrame, source: Source, table: str, fill: float | None
) -> tuple[DataFrame, dict[str, int]]:
    """Refuse or fill nulls and short lists. Also return the length of each column of lists."""
    fields = [f for f in numeric_fields(frame, source) if f.column != LABEL or f.is_list]
    if not fields:
        return frame, {}
    size = [F.array_size(f.column) if f.is_list else F.lit(1) for f in fields]
    measures = [
        F.struct(F.count_if(f.holes), F.min(length), F.max(length))
        for f, length in zip(fields, size, strict=True)
    ]
    widths, keys = {}, [name for name in ("id", "src", "dst") if name in frame.columns]
    measured = frame.agg(*measures).collect()[0]
    for field, length, (holes, shortest, longest) in zip(fields, size, measured, strict=True):
        if field.is_list:
            widths[field.column] = max(longest or 0, 1)
        if longest == 0:
            raise InputError(f"Every list in {field.name} of {table} is empty. Leave it out.")
        if not holes and shortest == longest:
            continue
        if fill is not None:
            frame = frame.withColumn(field.column, _filled(field, fill, widths.get(field.column)))
            continue
        fault = f"nulls in {holes:,} rows" if holes else f"lists of {shortest} to {longest} numbers"
        rows = frame.where(field.holes if holes else length < longest).select(*keys)
        raise InputError(
            f"{field.name} of {table} has {fault}; see the rows of {examples(rows)}. "
            "Mend them, or pass --fill-value."
        )
    return frame, widths


def _filled(field: Field, fill: float, width: int | None) -> Column:
    dtype = np.dtype(_DTYPES[field.element.typeName()])
    with np.errstate(invalid="ignore"):
        if dtype.kind != "f" and np.array(fill).astype(dtype) != fill:
            raise InputError(f"{field.name} is {dtype}, which cannot hold the --fill-value {fill}.")
    value = F.lit(fill).cast(field.element)
    if width is None:
        return F.coalesce(field.column, value)
    places = F.sequence(F.lit(1), F.lit(width))
    return F.transform(places, lambda i: F.coalesce(F.try_element_at(field.column, i), value))


def labelled(frame: DataFrame) -> Column:
    """Mark the rows whose label would not be stored as missing."""
    label, kind = F.col(LABEL), dict(frame.dtypes)[LABEL]
    if kind in ("float", "double"):
        return label.isNotNull() & ~F.isnan(label)
    return label.isNotNull() & (label != MISSING_CLASS if kind == "bigint" else F.lit(True))


def with_missing_labels(frame: DataFrame) -> DataFrame:
    missing = {"bigint": MISSING_CLASS, "float": math.nan, "double": math.nan}
    if (kind := dict(frame.dtypes).get(LABEL)) not in missing:
        return frame
    return frame.withColumn(LABEL, F.coalesce(LABEL, F.lit(missing[kind]).cast(kind)))


def dtype_of(frame: DataFrame, column: str) -> str:
    """Text is stored as its number."""
    kind = frame.schema[column].dataType
    return _DTYPES.get(getattr(kind, "elementType", kind).typeName(), "int64")


def describe(
    frame: DataFrame, source: Source, table: str, widths: dict[str, int], splits: list[str]
) -> Attributes:
    def values(column: str, name: str | None, **more: object) -> Values:
        shape = (widths[column],) if column in widths else ()
        return Values(column, name, dtype_of(frame, column), shape, **more)  # type: ignore[arg-type]

    features = {
        name: values(feature_column(number), name)
        for number, name in enumerate(source.features or [])
    }
    label = None
    if LABEL in frame.columns:
        label = values(LABEL, None, **_classes(frame, table))
    return Attributes(features, label, splits)


def _classes(frame: DataFrame, table: str) -> dict[str, object]:
    kind = dict(frame.dtypes)[LABEL]
    if kind == "bigint":
        return {"num_classes": frame.agg(F.coalesce(F.max(LABEL) + 1, F.lit(0))).collect()[0][0]}
    if kind != "string":
        return {}
    names = frame.select(LABEL).dropna().distinct().limit(MAX_CLASSES + 1).collect()
    if len(names) > MAX_CLASSES:
        raise InputError(
            f"The label of {table} has over {MAX_CLASSES:,} classes. Give them as integers, or "
            f'if it is no label, pass --{"edge-" * ("src" in frame.columns)}label "".'
        )
    return {"classes": sorted(row[0] for row in names), "num_classes": len(names)}
