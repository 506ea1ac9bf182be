"""Fit today's attributes of a node type to those that an earlier run stored.

Most days they have the same form and nothing to warn of. Then one pass converts them, and the
checks of `features.nodes`, each of which reads them again, are not needed.
"""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from graphpipe.errors import InputError
from graphpipe.format.attributes import (
    LABEL,
    SPLIT,
    ArrayColumn,
    Attributes,
    codes,
    feature_column,
    lacks_training_split,
)
from graphpipe.format.manifest import ArrayEntry, NodeEntry
from graphpipe.format.transforms import Transform
from graphpipe.limits import FLOAT32_MAX
from graphpipe.settings.models import NodeSource
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.inputs.features import dtype_of


def expected_attributes(frame: DataFrame, source: NodeSource, old: NodeEntry) -> Attributes | None:
    """Describe them as the run did. Return None if the columns or the settings rule that out."""
    kinds = dict(frame.dtypes)
    if any(kind.startswith("struct") for kind in kinds.values()):  # Times and dates.
        return None

    def like(form: ArrayEntry | None, column: str, name: str | None) -> ArrayColumn | None:
        if form is None or bool(form["shape"]) != kinds[column].startswith("array"):
            return None
        transform = Transform.of(form)
        if (transform.steps if transform else None) != source.transforms.get(name or ""):
            return None
        dtype = transform.dtype if transform else dtype_of(frame, column)
        return ArrayColumn(column, name, dtype, tuple(form["shape"]), transform=transform)

    found = {
        name: like(old["features"].get(name), feature_column(number), name)
        for number, name in enumerate(source.features or [])
    }
    features, label = {name: form for name, form in found.items() if form}, None
    if source.label:
        classes = old["label"]["classes"] if old["label"] else None
        label = like(old["label"], LABEL, None)
        if label is None or (classes is None) == (kinds[LABEL] == "string"):
            return None
        count = len(classes) if classes is not None else 0 if kinds[LABEL] == "bigint" else None
        label = dataclasses.replace(label, classes=classes, num_classes=count)
    splits = old["splits"] if isinstance(source.split, str) else sorted(source.split or [])
    if features != found or lacks_training_split(splits) or bool(splits) != bool(source.split):
        return None
    return Attributes(features, label, splits)


def screened(
    expected: Attributes, batch: pa.RecordBatch
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Convert some rows, and mark those that a check would refuse, change or warn of."""
    odd = np.zeros(len(batch), bool)
    for form in expected.values:
        odd |= _misshapen(form, batch[form.column])
    sound = batch.filter(pa.array(~odd)) if odd.any() else batch
    with np.errstate(all="ignore"):
        columns = expected.to_numpy(sound)
        unusual = [_unusual(values, sound[values.column]) for values in expected.values]
    if expected.splits:
        named = pc.binary_length(sound[SPLIT]).fill_null(0).to_numpy() > 0
        unusual.append(named & (columns[SPLIT] < 0))
    if len(sound) < len(batch):
        for name, values in columns.items():
            columns[name] = np.zeros((len(batch), *values.shape[1:]), values.dtype)
            columns[name][~odd] = values
    odd[~odd] = np.logical_or.reduce(unusual)
    return columns, odd


def _mask(flags: pa.Array) -> np.ndarray:
    return np.array(flags.to_numpy(zero_copy_only=False))


def _names(values: ArrayColumn) -> list[str] | None:
    return values.transform.categories if values.transform else values.classes


def _misshapen(values: ArrayColumn, array: pa.Array) -> np.ndarray:
    if not values.shape:
        return _mask(array.is_null()) & (_names(values) is None)
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    odd = lengths != values.shape[0]
    if (flat := array.flatten()).null_count:
        odd[np.repeat(np.arange(len(array)), lengths)[_mask(flat.is_null())]] = True
    return np.asarray(odd)


def _unusual(values: ArrayColumn, array: pa.Array) -> np.ndarray:
    if (names := _names(values)) is not None:
        return np.asarray(_mask(array.is_valid()) & (codes(array, names) < 0))
    given = (array.flatten() if values.shape else array).to_numpy(zero_copy_only=False)
    given, most = given.reshape(len(array), *values.shape or (1,)), FLOAT32_MAX
    if values.name is None and not values.shape:  # NaN is a missing label.
        return np.asarray(np.abs(given[:, 0]) > most)
    if values.transform:
        given, most = values.transform.reshaped(given.astype(np.float64)), values.transform.most
    return np.asarray(~(np.abs(given) <= most).all(axis=1))


def with_room_for_old_rows(node: NodeAttributes, old: NodeEntry, name: str) -> NodeAttributes:
    """Refuse arrays that old rows would not fit, and keep those rows' splits and classes."""
    stored, label = node.stored, node.stored.describe_label()
    unfit = [n for n, form in stored.features.items() if form.describe() != old["features"].get(n)]
    before = old["label"]
    if label and not (
        before
        and (label["dtype"], label["shape"]) == (before["dtype"], before["shape"])
        and (label["classes"] is None) == (before["classes"] is None)
    ):
        unfit.append("the label")
    if stored.times and stored.times.describe() != old.get("time"):
        unfit.append("the time")
    if unfit:
        raise InputError(
            f"Some {name} vertices have lost their rows, and cannot keep their old ones: "
            f"{unfit[0]} is new, or has another type, width or transform. Restore those rows."
        )
    if stored.label and stored.label.num_classes is not None and before:
        most = max(stored.label.num_classes, before["num_classes"] or 0)
        stored = dataclasses.replace(
            stored, label=dataclasses.replace(stored.label, num_classes=most)
        )
    splits = sorted({*stored.splits, *old["splits"]}) if stored.splits else []
    return dataclasses.replace(node, stored=dataclasses.replace(stored, splits=splits))
