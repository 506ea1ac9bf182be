"""Find what is legal in features, labels and splits, and yet seldom meant."""

from collections.abc import Callable, Iterator

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.format.attributes import LABEL, SPLIT, TRAIN, lacks_training_split
from graphpipe.settings.models import Source
from graphpipe.sources.columns import examples
from graphpipe.sources.features import Field, ValueOptions, labelled, numeric_fields

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _such_as(frame: DataFrame, rows: Column) -> str:
    keys = [name for name in ("id", "src", "dst") if name in frame.columns]
    return examples(frame.where(rows).select(*keys).orderBy(*keys))


def _is_non_finite(field: Field) -> Callable[[Column], Column]:
    """NaN is how a scalar label says that it is missing."""
    if field.column == LABEL and not field.is_list:
        return lambda value: F.abs(value) == np.inf
    return lambda value: F.isnan(value) | (F.abs(value) == np.inf)


def _is_huge(value: Column) -> Column:
    return (F.abs(value) > _FLOAT32_MAX) & (F.abs(value) < np.inf)


def non_finite(
    frame: DataFrame, source: Source, table: str, options: ValueOptions
) -> tuple[DataFrame, list[str]]:
    """Keep, refuse or fill NaN and infinity, as `--non-finite` says. Also return the warnings."""
    fields = [f for f in numeric_fields(frame, source) if isinstance(f.element, T.FractionalType)]
    if not fields:
        return frame, []
    faults = [(field.has(_is_non_finite(field)), field.has(_is_huge)) for field in fields]
    counts = frame.agg(*(F.array(*map(F.count_if, pair)) for pair in faults)).collect()[0]
    given, warnings = frame, []
    for field, (bad, huge), (bad_rows, huge_rows) in zip(fields, faults, counts, strict=True):
        if huge_rows and field.column != LABEL and field.name not in source.transforms:
            warnings.append(
                f"{field.name} of {table} is too large for float32 in {huge_rows:,} rows, such as "
                f"{_such_as(given, huge)}, so trainers will see infinity. Scale it down."
            )
        if bad_rows and options.non_finite == "fill":
            frame = frame.withColumn(field.column, _filled(field, options.fill_value or 0))
        elif bad_rows:
            fault = (
                f"{field.name} of {table} is NaN or infinite in {bad_rows:,} rows, such as "
                f"{_such_as(given, bad)}. Mend them, or pass --non-finite fill"
            )
            if options.non_finite == "refuse":
                raise InputError(f"{fault}.")
            warnings.append(f"{fault} or --non-finite refuse.")
    return frame, warnings


def _filled(field: Field, fill: float) -> Column:
    if isinstance(field.element, T.FloatType) and abs(fill) > _FLOAT32_MAX:
        raise InputError(f"{field.name} is float32, which cannot hold the --fill-value {fill}.")
    is_label = field.column == LABEL and not field.is_list
    value = F.lit(np.nan if is_label else fill).cast(field.element)

    def one(old: Column) -> Column:
        return F.when(_is_non_finite(field)(old), value).otherwise(old)

    return F.transform(field.column, one) if field.is_list else one(F.col(field.column))


def odd_labels(frame: DataFrame, splits: list[str]) -> tuple[Column, Column]:
    """Mark negative classes, and rows of a split with no label, before a null has become -1."""
    kind = dict(frame.dtypes).get(LABEL)
    negative = F.col(LABEL) < 0 if kind == "bigint" else F.lit(False)
    return negative, F.col(SPLIT).isin(splits) & ~labelled(frame) if kind and splits else F.lit(
        False
    )


def of_labels(frame: DataFrame, splits: list[str], table: str) -> Iterator[str]:
    if LABEL not in frame.columns:
        return
    negative, idle = odd_labels(frame, splits)
    negatives, idlers = frame.agg(F.count_if(negative), F.count_if(idle)).collect()[0]
    if negatives:
        yield (
            f"The label of {table} is negative in {negatives:,} rows, such as "
            f"{_such_as(frame, negative)}. Classes count from 0, and -1 is read as missing. "
            "Renumber the classes or give them as strings, and write a missing label as null."
        )
    if idlers:
        yield (
            f"{idlers:,} vertices of {table} are in a split and have no label, such as "
            f"{_such_as(frame, idle)}. Pass --split-labelled-only to split the labelled alone."
        )


def of_split_names(frame: DataFrame, splits: list[str], table: str) -> Iterator[str]:
    if not lacks_training_split(splits):
        return
    members = F.col(SPLIT).isin(splits)
    rows = f"{frame.where(members).count():,} rows in {', '.join(splits)}"
    if "src" in frame.columns:
        effect, other = f"trainers hold out all its {rows}", ", or give trainers held_out="
    else:
        effect, other = f"its {rows} are not balanced as training vertices", ""
    yield (
        f"No split of {table} is named {TRAIN!r}, so {effect}, such as "
        f"{_such_as(frame, members)}. Name the training split {TRAIN!r}{other}."
    )
