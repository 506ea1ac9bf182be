"""Fit features' transforms on the training split, or take over those of an earlier run.

Sums are of whole numbers, so that the result does not depend on the order of the rows.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import SPLIT, TRAIN, ArrayColumn, Attributes, lacks_training_split
from graphpipe.format.transforms import CATEGORY, INT8, INT8_MAX, LOG1P, STANDARDIZE, Transform
from graphpipe.limits import MAX_CLASSES
from graphpipe.spark.executors import Batches, frame_of, on_executors
from graphpipe.stages.inputs.columns import examples

_FITS = "fits"
_LIMB = 2**30
_BOUNDS = {"low": F.min, "high": F.max, "least": F.min, "most": F.max, "odd": F.max}
_SUMS = ["count", "sum", "sum_rest", "square", "square_rest"]
_STORAGE = {"float16", INT8}

Transforms = Mapping[str, Transform]
"""By feature."""


@dataclasses.dataclass(frozen=True)
class Earlier:
    """What an earlier run has of one node or edge type, which a trained model depends on."""

    classes: list[str] | None = None
    transforms: dict[str, Transform] = dataclasses.field(default_factory=dict)
    refits: bool = False
    """Only codes carry over, and new categories follow them. Otherwise all that was fitted does."""

    @classmethod
    def of(cls, entry: Mapping[str, Any], refits: bool = False) -> "Earlier":
        found = {name: Transform.of(feature) for name, feature in entry["features"].items()}
        transforms = {n: fit for n, fit in found.items() if fit and (fit.categories or not refits)}
        return cls((entry.get("label") or {}).get("classes"), transforms, refits)


class Range(NamedTuple):
    """Of the finite numbers at each place in a row."""

    low: np.ndarray
    high: np.ndarray
    """These two are of the training rows."""
    least: np.ndarray
    most: np.ndarray
    odd: np.ndarray
    """Is 1 where there are others."""


def with_transforms(
    frame: DataFrame,
    attributes: Attributes,
    wanted: Mapping[str, list[str]],
    earlier: Earlier,
    owner: str,
    visible: Callable[[], Column] | None = None,
) -> tuple[Attributes, list[str]]:
    """`owner` names the node or edge type. Only `visible` edges are fitted on.

    Also return the warnings.
    """
    chosen = {name: form for name, form in attributes.features.items() if name in wanted}
    if not chosen:
        return attributes, []
    fitted = {} if earlier.refits else earlier.transforms
    kept = {
        name: _reused(transform, wanted[name], fitted.get(name))
        for name, transform in chosen.items()
    }
    unfitted = [name for name in chosen if _needs_fitting(kept[name])]
    fits = _training_rows(frame, attributes, unfitted, owner, visible)
    rows = frame.withColumn(_FITS, fits)
    numeric = {name: transform for name, transform in chosen.items() if wanted[name] != [CATEGORY]}
    ranges, features, warnings = _ranges(rows, numeric), dict(attributes.features), list[str]()
    for name in numeric:
        _check_range(ranges[name], kept[name], f"{name} of {owner}")
    new = {name: numeric[name] for name in numeric if name in unfitted}
    kept |= _standardized(rows, new, kept, ranges)
    for name, steps in chosen.items():
        words = f"{name} of {owner}"
        if name in numeric:
            transform = _for_storage(kept[name], ranges[name], words, warnings)
        else:
            codes = earlier.transforms.get(name, kept[name]).categories or []
            transform = _categorized(rows, steps.column, kept[name], codes, words, warnings)
        features[name] = dataclasses.replace(steps, dtype=transform.dtype, transform=transform)
    return dataclasses.replace(attributes, features=features), warnings


def _reused(values: ArrayColumn, steps: list[str], old: Transform | None) -> Transform:
    """What was fitted holds as long as the steps before it and the width are the same."""
    if old is None or set(old.steps) - _STORAGE != set(steps) - _STORAGE:
        return Transform(steps)
    if old.mean is not None and len(old.mean) != math.prod(values.shape):
        return Transform(steps)
    return dataclasses.replace(old, steps=steps, scale=old.scale if INT8 in steps else None)


def _needs_fitting(transform: Transform) -> bool:
    fitted = {CATEGORY: transform.categories, STANDARDIZE: transform.mean, INT8: transform.scale}
    return any(step in transform.steps and value is None for step, value in fitted.items())


def _training_rows(
    frame: DataFrame,
    attributes: Attributes,
    unfitted: list[str],
    owner: str,
    visible: Callable[[], Column] | None,
) -> Column:
    """Without a split of that name, they are those that no split holds out."""
    if not unfitted:
        return F.lit(False)
    fits, splits = F.lit(True), attributes.splits
    if TRAIN in splits:
        fits = F.col(SPLIT).eqNullSafe(TRAIN)
    elif splits:
        fits = F.coalesce(~F.col(SPLIT).isin(splits), F.lit(True))
    if visible and attributes.times:
        fits &= visible()
    if lacks_training_split(splits) or frame.where(fits).isEmpty():
        raise InputError(
            f"The transform of {unfitted[0]} is fitted on the split {TRAIN!r}, and {owner} has no "
            f"rows in one of that name. Give it some, or leave out the transform."
        )
    return fits


def _numbers(batch: pa.RecordBatch, values: ArrayColumn) -> np.ndarray:
    return values.to_numpy(batch[values.column]).reshape(len(batch), -1).astype(np.float64)


def _by_place(number: int, columns: list[np.ndarray], names: list[str]) -> pa.RecordBatch:
    keys = [np.full(len(columns[0]), number), np.arange(len(columns[0]))]
    return pa.RecordBatch.from_arrays([*keys, *columns], ["feature", "place", *names])


def _gathered(rows: DataFrame, columns: list[Column], features: int) -> list[list[tuple]]:
    """Return the values of each column, for each feature."""
    found = sorted(rows.groupBy("feature", "place").agg(*columns).collect())
    return [
        list(zip(*(row[2:] for row in found if row[0] == n), strict=True)) for n in range(features)
    ]


def _ranges(rows: DataFrame, features: Mapping[str, ArrayColumn]) -> dict[str, Range]:
    if not features:
        return {}
    ddl = "feature long, place long, " + ", ".join(f"{name} double" for name in _BOUNDS)
    wanted = rows.select(_FITS, *(values.column for values in features.values()))
    seen = on_executors(wanted, functools.partial(_bounds_of, [*features.values()]), ddl)
    found = _gathered(seen, [of(name) for name, of in _BOUNDS.items()], len(features))
    nothing = [[np.inf], [-np.inf], [np.inf], [-np.inf], [0]]
    return {
        n: Range(*map(np.array, values or nothing))
        for n, values in zip(features, found, strict=True)
    }


def _bounds_of(features: list[ArrayColumn], batches: Batches) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        fits = batch[_FITS].to_numpy(zero_copy_only=False)[:, None]
        for number, feature in enumerate(features):
            finite, bounds = np.isfinite(values := _numbers(batch, feature)), []
            for counted in (finite & fits, finite):
                bounds.append(values.min(0, initial=np.inf, where=counted))
                bounds.append(values.max(0, initial=-np.inf, where=counted))
            yield _by_place(number, [*bounds, 1.0 - finite.all(0)], [*_BOUNDS])


def _check_range(seen: Range, transform: Transform, words: str) -> None:
    if LOG1P in transform.steps and seen.least.min() <= -1:
        raise InputError(
            f"{words} goes down to {seen.least.min():g}, and log1p takes only values above -1. "
            "Repair them, or leave out log1p."
        )
    if INT8 in transform.steps and seen.odd.any():
        raise InputError(
            f"{words} has NaN or infinity, which int8 cannot hold. Pass --non-finite fill."
        )


def _training_bounds(seen: Range, transform: Transform) -> np.ndarray:
    """A place with no finite training value has the bounds 0 and 0."""
    known = seen.low <= seen.high
    return np.where(known, transform.reshaped(np.where(known, [seen.low, seen.high], 0)), 0)


def _standardized(
    rows: DataFrame,
    features: Mapping[str, ArrayColumn],
    fits: Transforms,
    ranges: Mapping[str, Range],
) -> dict[str, Transform]:
    names = [n for n in features if STANDARDIZE in fits[n].steps and fits[n].mean is None]
    if not names:
        return {}
    jobs = [(features[n], fits[n], _training_bounds(ranges[n], fits[n])) for n in names]
    ddl = "feature long, place long, " + ", ".join(f"{name} long" for name in _SUMS)
    wanted = rows.where(F.col(_FITS)).select(*(features[name].column for name in names))
    seen = on_executors(wanted, functools.partial(_sums_of, jobs), ddl)
    found = _gathered(seen, [F.sum(F.col(n).cast("decimal(38)")) for n in _SUMS], len(names))
    fitted = {}
    for name, (_, feature, (low, high)), sums in zip(names, jobs, found, strict=True):
        mean, variance = np.array([_moments(*map(int, at)) for at in zip(*sums, strict=True)]).T
        std = np.sqrt(variance) * (high - low)
        mean, std = low + mean * (high - low), np.where(std > 0, std, 1)
        fitted[name] = dataclasses.replace(feature, mean=mean.tolist(), std=std.tolist())
    return fitted


def _sums_of(
    jobs: list[tuple[ArrayColumn, Transform, np.ndarray]], batches: Batches
) -> Iterator[pa.RecordBatch]:
    """Scale the values to between 0 and 1, and add up their first 60 bits."""
    for batch in filter(len, batches):
        for number, (feature, transform, (low, high)) in enumerate(jobs):
            finite = np.isfinite(values := _numbers(batch, feature))
            values = transform.reshaped(np.where(finite, values, 0))
            shares = np.where(finite, (values - low) / np.where(high > low, high - low, 1), 0)
            sums = [finite.sum(0)]
            for power in (shares, shares**2):
                rest, whole = np.modf(power * _LIMB)
                sums += [limb.astype(np.int64).sum(0) for limb in (whole, rest * _LIMB)]
            yield _by_place(number, sums, _SUMS)


def _moments(count: int, *limbs: int) -> tuple[float, float]:
    mean, square = (
        Fraction(limbs[n] * _LIMB + limbs[n + 1], max(count, 1) * _LIMB**2) for n in (0, 2)
    )
    return float(mean), max(float(square - mean**2), 0)


def _for_storage(transform: Transform, seen: Range, words: str, warnings: list[str]) -> Transform:
    """One scale serves a whole column: a few training rows would leave most places without one."""
    everyone = _training_bounds(seen._replace(low=seen.least, high=seen.most), transform)
    reach = float(np.abs(everyone).max())
    if INT8 not in transform.steps:
        if not reach <= transform.most:
            raise InputError(
                f"{words} reaches {reach:g}, and {transform.dtype} ends at {transform.most:g}. "
                "Put log1p or standardize first."
            )
        return transform
    scale = transform.scale or float(np.abs(_training_bounds(seen, transform)).max()) / INT8_MAX
    transform = dataclasses.replace(transform, scale=(scale := scale or 1.0))
    if reach > transform.most:
        warnings.append(
            f"{words} reaches {reach:.4g}, and its int8 scale was fitted on training rows up to "
            f"{INT8_MAX * scale:.4g}. Larger values are stored as that; float16 would keep them."
        )
    return transform


def _categorized(
    rows: DataFrame,
    column: str,
    transform: Transform,
    codes: list[str],
    words: str,
    warnings: list[str],
) -> Transform:
    """Where it is fitted anew, the categories that have `codes` keep them."""
    values = rows.select(F.col(column).alias("value"), _FITS).dropna()
    if (names := transform.categories) is None:
        found = values.where(F.col(_FITS)).select("value").distinct().limit(MAX_CLASSES + 1)
        names = list(dict.fromkeys([*codes, *sorted(row[0] for row in found.collect())]))
        if len(names) > MAX_CLASSES:
            raise InputError(f"{words} has over {MAX_CLASSES:,} categories. Group the rare ones.")
    known = frame_of(rows.sparkSession, pa.table({"value": pa.array(names, pa.string())}))
    counts = values.groupBy("value").count().join(known, "value", "anti")
    if unseen := counts.agg(F.sum("count")).collect()[0][0]:
        warnings.append(
            f"{words} has {unseen:,} rows with a category that the training split lacked when it "
            f"was fitted, such as {examples(counts.select('value').orderBy('value'))}. They get 0."
        )
    return dataclasses.replace(transform, categories=names)
