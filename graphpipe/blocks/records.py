"""A *record* is a `NamedTuple` of arrays. It is all that steps hand to each other.

A field holds a NumPy or an Arrow array, None, or a dict of NumPy arrays. In a record of *rows*
they all have one length, and the first field is always there.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

R = TypeVar("R", bound=NamedTuple)
_IS_ARROW = "@"


class Values(NamedTuple):
    value: np.ndarray


def length(rows: NamedTuple) -> int:
    return len(rows[0])


def _combined(records: Sequence[R], combine: Callable[[Sequence[Any]], Any]) -> R:
    def field(values: Sequence[Any]) -> Any:
        if isinstance(values[0], dict):
            return {key: combine([value[key] for value in values]) for key in values[0]}
        return None if values[0] is None else combine(values)

    return records[0]._make(map(field, zip(*records, strict=True)))


def take(rows: R, which: np.ndarray | slice) -> R:
    """Choose rows by their positions, or by a slice."""

    def of(column: Any) -> Any:
        if isinstance(which, slice):
            return column[which]
        return column.take(which, axis=0) if isinstance(column, np.ndarray) else column.take(which)

    return _combined([rows], lambda columns: of(columns[0]))


def joined(batches: Sequence[R]) -> R:
    """Lay rows end to end. Those of length 0 may have other fields than the rest."""

    def of(columns: Sequence[Any]) -> Any:
        is_numpy = isinstance(columns[0], np.ndarray)
        return np.concatenate(columns) if is_numpy else pa.concat_arrays(columns)

    filled = [rows for rows in batches if length(rows)] or batches[:1]
    return filled[0] if len(filled) == 1 else _combined(filled, of)


def to_batch(record: NamedTuple, as_rows: bool) -> pa.RecordBatch:
    """Unless it is taken `as_rows`, a record becomes one row of lists."""
    columns: dict[str, pa.Array] = {}
    for name, value in record._asdict().items():
        if isinstance(value, dict):
            columns |= {f"{name}.{key}": _to_arrow(array) for key, array in value.items()}
        elif isinstance(value, np.ndarray):
            columns[name] = _to_arrow(value)
        elif value is not None:
            columns[_IS_ARROW + name] = value
    if not as_rows:
        columns = {n: pa.LargeListArray.from_arrays([0, len(c)], c) for n, c in columns.items()}
    return pa.record_batch(columns)


def from_batch(kind: type[R], batch: pa.RecordBatch, as_rows: bool) -> R:
    fields: dict[str, Any] = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        array = column if as_rows else column.values
        field, dot, key = name.partition(".")
        if dot:
            fields.setdefault(field, {})[key] = _to_numpy(array)
        else:
            fields[name.lstrip(_IS_ARROW)] = array if name[0] == _IS_ARROW else _to_numpy(array)
    return kind(**fields)  # type: ignore[call-overload]


def _to_arrow(array: np.ndarray) -> pa.Array:
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype == bool:
        values = pa.array(flat)
    else:
        kind = pa.from_numpy_dtype(flat.dtype)
        values = pa.Array.from_buffers(kind, len(flat), [None, pa.py_buffer(flat)])
    return values if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, array.shape[1])


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(array.type):
        return _to_numpy(array.flatten()).reshape(len(array), array.type.list_size)
    return array.to_numpy(zero_copy_only=False)
