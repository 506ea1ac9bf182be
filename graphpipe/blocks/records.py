"""A *record* is a `NamedTuple` of arrays. It is all that steps hand to each other.

A field holds a NumPy array, an Arrow array of int64 or large strings, None, or a dict of NumPy
arrays. In a record of *rows* they all have one length, and the first field is always there.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import offsets_of

R = TypeVar("R", bound=NamedTuple)
_ARROW, _LENGTHS, _TEXT = "arrow", "lengths", "text"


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
    """Choose rows by their positions, by a mask, or by a slice."""

    def of(column: Any) -> Any:
        if isinstance(which, slice) or which.dtype == bool:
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


def regrouped(
    batches: Iterable[pa.RecordBatch], rows: int, size: float = math.inf
) -> Iterator[list[pa.RecordBatch]]:
    """Yield Spark's batches, `rows` rows at a time, or fewer once they have this `size`."""
    waiting: list[pa.RecordBatch] = []
    count = held = 0
    for batch in batches:
        while len(batch):
            waiting.append(batch[: rows - count])
            count, held = count + len(waiting[-1]), held + waiting[-1].nbytes
            batch = batch[len(waiting[-1]) :]
            if count == rows or held >= size:
                yield waiting
                waiting, count, held = [], 0, 0
    if waiting:
        yield waiting


class Column(NamedTuple):
    """How one flat array of a record is put back."""

    field: str
    key: str
    """In a field that is a dict. Otherwise empty, or which piece of an Arrow array it is."""
    dtype: str
    width: int
    """Of a row, or 0 if the array has one dimension."""


def flattened(
    record: NamedTuple, bounds: np.ndarray | None
) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
    """Yield each array as signed integers, with where the `bounds` of rows, or its ends, lie."""

    def flat(field: str, key: str, array: np.ndarray) -> tuple[Column, np.ndarray, np.ndarray]:
        width = array.shape[1] if array.ndim > 1 else 0
        values = np.ascontiguousarray(array).reshape(-1).view(f"i{array.itemsize}")
        cuts = np.array([0, len(values)]) if bounds is None else bounds * max(width, 1)
        return Column(field, key, array.dtype.str, width), values, cuts

    for field, value in zip(record._fields, record, strict=True):
        if isinstance(value, np.ndarray):
            yield flat(field, "", value)
        elif isinstance(value, dict):
            yield from (flat(field, f".{key}", array) for key, array in value.items())
        elif value is not None and value.type == pa.int64():
            yield flat(field, _ARROW, value.to_numpy())
        elif value is not None:
            _, offsets, text = value.buffers()
            ends = np.frombuffer(offsets, np.int64, len(value) + 1, 8 * value.offset)
            yield flat(field, _LENGTHS, np.diff(ends))
            cuts = ends[[0, -1] if bounds is None else bounds]
            yield Column(field, _TEXT, "|i1", 0), np.frombuffer(text, np.int8), cuts


def assembled(kind: type[R], arrays: Mapping[Column, np.ndarray]) -> R:
    """Undo `flattened`. A field that has no array is None."""
    assert len({column[:2] for column in arrays}) == len(arrays), f"{kind} came in several types"
    fields: dict[str, Any] = dict.fromkeys(kind._fields)
    for column, values in arrays.items():
        field, key, dtype, width = column
        array = values.view(dtype).reshape(-1, width) if width else values.view(dtype)
        if key == _LENGTHS:
            text = arrays.get(Column(field, _TEXT, "|i1", 0), b"")
            buffers = [None, pa.py_buffer(offsets_of(array)), pa.py_buffer(text)]
            fields[field] = pa.Array.from_buffers(pa.large_string(), len(array), buffers)
        elif key.startswith("."):
            fields[field] = (fields[field] or {}) | {key[1:]: array}
        elif key != _TEXT:
            fields[field] = pa.array(array) if key == _ARROW else array
    return kind._make(fields.values())
