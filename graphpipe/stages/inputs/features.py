"""Select, check and fill the columns that hold features and labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.format.attributes import (
    LABEL,
    SPLIT,
    TIME,
    ArrayColumn,
    Attributes,
    feature_column,
)
from graphpipe.format.transforms import CATEGORY
from graphpipe.settings.models import NodeSource, Settings, Source
from graphpipe.stages.inputs import labels
from graphpipe.stages.inputs.columns import as_text, find_column, such_as
from graphpipe.stages.inputs.times import time_column
from graphpipe.stages.inputs.values import is_non_finite, is_unusable

_DTYPES = {
    "boolean": "bool",
    "byte": "int8",
    "short": "int16",
    "integer": "int32",
    "long": "int64",
    "float": "float32",
    "double": "float64",
}
_DATES = T.DateType | T.TimestampType | T.TimestampNTZType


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
        read: Callable[[DataFrame, str, str], Column]
        read = _categories if source.transforms.get(name) == [CATEGORY] else _numbers
        is_date = isinstance(find_column(frame, name, table)[1], _DATES)
        if is_date and isinstance(source, NodeSource) and name not in source.transforms:
            read = time_column
        columns.append(read(frame, name, table).alias(feature_column(number)))
    if source.time:
        columns.append(time_column(frame, source.time, table, source.time_unit).alias(TIME))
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
    def is_never_missing(self) -> bool:
        """A list of booleans has no value with which to store a missing label."""
        return self.column == LABEL and isinstance(self.element, T.BooleanType)

    @property
    def holes(self) -> Column:
        may_be_null = self.column == LABEL and not self.is_never_missing
        return self.has(F.isnull) if may_be_null else F.isnull(self.column) | self.has(F.isnull)


def numeric_fields(frame: DataFrame, source: Source) -> list[Field]:
    """List the features but categories, and the label."""
    named = {feature_column(n): name for n, name in enumerate(source.features or [])}
    if source.label:
        named[LABEL] = source.label
    kinds = {column: frame.schema[column].dataType for column in named}
    return [
        Field(
            column, named[column], getattr(kind, "elementType", kind), isinstance(kind, T.ArrayType)
        )
        for column, kind in kinds.items()
        if not isinstance(kind, T.StringType)
    ]


def checked_values(
    frame: DataFrame, source: Source, table: str, settings: Settings
) -> tuple[DataFrame, dict[str, int], list[str]]:
    """Refuse or fill all that a model cannot take. Also return the lists' lengths, and warnings."""
    frame, widths = _completed(frame, source, table, settings.fill_value)
    frame, warnings = finite(frame, source, table, settings)
    labels.check_not_negative(frame, table)
    return labels.with_missing_labels(frame, widths.get(LABEL)), widths, warnings


def _completed(
    frame: DataFrame, source: Source, table: str, fill: float | None
) -> tuple[DataFrame, dict[str, int]]:
    """Refuse or fill nulls and short lists. A label's are left, to be stored as missing."""
    fields = [f for f in numeric_fields(frame, source) if f.column != LABEL or f.is_list]
    if not fields:
        return frame, {}
    size = [F.array_size(f.column) if f.is_list else F.lit(1) for f in fields]
    measures = [
        F.struct(F.count_if(f.holes), F.min(length), F.max(length))
        for f, length in zip(fields, size, strict=True)
    ]
    widths, measured = {}, frame.agg(*measures).collect()[0]
    for field, length, (holes, shortest, longest) in zip(fields, size, measured, strict=True):
        if field.is_list:
            widths[field.column] = max(longest or 0, 1)
        if longest == 0:
            raise InputError(f"Every list in {field.name} of {table} is empty. Leave it out.")
        if not holes and shortest == longest:
            continue
        if fill is None or field.is_never_missing:
            fault = (
                f"nulls in {holes:,} rows" if holes else f"lists of {shortest} to {longest} numbers"
            )
            remedy = "cast it to integers" if field.is_never_missing else "pass --fill-value"
            rows = such_as(frame, field.holes if holes else length < longest)
            raise InputError(
                f"{field.name} of {table} has {fault}; see the rows of {rows}. Repair them, or "
                f"{remedy}."
            )
        if field.column != LABEL:
            frame = frame.withColumn(field.column, _filled(field, fill, widths.get(field.column)))
    return frame, widths


def finite(
    frame: DataFrame, source: Source, table: str, settings: Settings
) -> tuple[DataFrame, list[str]]:
    """Refuse, fill or keep what is not finite as a float32, as `--non-finite` says."""
    fields = [f for f in numeric_fields(frame, source) if isinstance(f.element, T.FractionalType)]
    if not fields:
        return frame, []
    # A transform brings a large value into range, or refuses it.
    tests = [is_non_finite if f.name in source.transforms else is_unusable for f in fields]
    faults = [field.has(test) for field, test in zip(fields, tests, strict=True)]
    counts, given, warnings = frame.agg(*map(F.count_if, faults)).collect()[0], frame, []
    for field, test, fault, count in zip(fields, tests, faults, counts, strict=True):
        if count and settings.non_finite == "fill":
            frame = frame.withColumn(field.column, _replaced(field, test, settings.fill_value or 0))
        elif count:
            words = (
                f"{field.name} of {table} is NaN, infinite or too large for float32 in {count:,} "
                f"rows, such as {such_as(given, fault)}. Repair them, or pass --non-finite fill."
            )
            if settings.non_finite == "refuse":
                raise InputError(words)
            warnings.append(words)
    return frame, warnings


def _replaced(field: Field, test: Callable[[Column], Column], fill: float) -> Column:
    def one(old: Column) -> Column:
        return F.when(test(old), F.lit(fill).cast(field.element)).otherwise(old)

    return F.transform(field.column, one) if field.is_list else one(F.col(field.column))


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


def dtype_of(frame: DataFrame, column: str) -> str:
    """Text is stored as its number."""
    kind = frame.schema[column].dataType
    return _DTYPES.get(getattr(kind, "elementType", kind).typeName(), "int64")


def describe(
    frame: DataFrame,
    source: Source,
    table: str,
    widths: dict[str, int],
    splits: list[str],
    settings: Settings,
) -> Attributes:
    def values(column: str, name: str | None, **more: object) -> ArrayColumn:
        shape = (widths[column],) if column in widths else ()
        return ArrayColumn(column, name, dtype_of(frame, column), shape, **more)  # type: ignore[arg-type]

    features = {
        name: values(feature_column(number), name)
        for number, name in enumerate(source.features or [])
    }
    label = None
    if LABEL in frame.columns:
        label = values(LABEL, None, **labels.classes_of(frame, table, settings))
    return Attributes(features, label, splits)
