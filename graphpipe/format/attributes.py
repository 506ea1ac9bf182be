"""Features, labels and splits as they are stored: plain descriptions that tasks can carry."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.format.arrays import EdgePaths, TypePaths
from graphpipe.format.manifest import ArrayEntry, LabelEntry, TimeEntry, TypeEntry
from graphpipe.format.transforms import Transform

SPLIT = "split"
LABEL = "label"
TIME = "time"
REPEATS = "repeats"
TRAIN = "train"
MISSING_CLASS = -1
_FOR_HOLDING_OUT = {"test", "val", "valid", "validation", "dev", "eval", "holdout", "held_out"}


def lacks_training_split(splits: list[str]) -> bool:
    """`test=0.1` alone is no slip: it holds out a tenth, and leaves the rest to train on."""
    return TRAIN not in splits and not {name.lower() for name in splits} <= _FOR_HOLDING_OUT


def is_labelled(labels: np.ndarray) -> np.ndarray:
    missing = np.isnan(labels) if labels.dtype.kind == "f" else labels == MISSING_CLASS
    return np.asarray(~missing.all(axis=tuple(range(1, labels.ndim))))


def feature_column(number: int) -> str:
    return f"feature_{number}"


@dataclass(frozen=True)
class ArrayColumn:
    """A column that becomes one array, with a row for each vertex or edge."""

    column: str
    name: str | None
    """The feature's, or None for the label, the time and the repeats."""
    dtype: str
    shape: tuple[int, ...] = ()
    classes: list[str] | None = None
    num_classes: int | None = None
    transform: Transform | None = None
    is_moment: bool = False

    def to_numpy(self, array: pa.Array) -> np.ndarray:
        if self.classes is not None:
            return codes(array, self.classes).astype(self.dtype)
        if self.transform and self.transform.categories is not None:
            return (codes(array, self.transform.categories) + 1).astype(self.dtype)
        flat = array.flatten() if self.shape else array
        values: np.ndarray = flat.to_numpy(zero_copy_only=False).reshape(len(array), *self.shape)
        return (
            self.transform.stored(values)
            if self.transform
            else values.astype(self.dtype, copy=False)
        )

    def path(self, paths: TypePaths) -> str:
        if self.column == TIME:
            return paths.time
        if self.column == REPEATS:
            return EdgePaths(paths.name).repeats
        return paths.label if self.name is None else paths.feature(self.name)

    def describe(self) -> ArrayEntry:
        entry: ArrayEntry = {"dtype": self.dtype, "shape": list(self.shape)}
        if self.is_moment:
            entry["unit"] = "us"
        return {**entry, "transform": self.transform.describe()} if self.transform else entry


@dataclass(frozen=True)
class Times:
    are_moments: bool
    """In microseconds. Otherwise they are the user's integers."""
    starts: dict[str, int] = field(default_factory=dict)
    """Of the splits that are cut by time, but the first."""

    def describe(self) -> TimeEntry:
        return {"unit": "us" if self.are_moments else None, "starts": self.starts}


@dataclass(frozen=True)
class Attributes:
    """Those of one node type, or of one source of edges."""

    features: dict[str, ArrayColumn] = field(default_factory=dict)
    label: ArrayColumn | None = None
    splits: list[str] = field(default_factory=list)
    times: Times | None = None
    most_repeats: int = 1
    """The most rows that one undirected edge stands for. A later run may delete some."""

    @property
    def values(self) -> list[ArrayColumn]:
        time = ArrayColumn(TIME, None, "int64") if self.times else None
        dtype = "uint8" if self.most_repeats < 256 else "int64"
        repeats = ArrayColumn(REPEATS, None, dtype) if self.most_repeats > 1 else None
        return [*self.features.values(), *filter(None, [self.label, time, repeats])]

    def keeping_classes(self, earlier: list[str] | None) -> "Attributes":
        """Leave each earlier class its number, even one that has no members now."""
        if not earlier or (label := self.label) is None or label.classes is None:
            return self
        classes = list(dict.fromkeys([*earlier, *label.classes]))
        return replace(self, label=replace(label, classes=classes, num_classes=len(classes)))

    @property
    def row_bytes(self) -> int:
        sizes = (np.dtype(v.dtype).itemsize * int(np.prod(v.shape)) for v in self.values)
        return sum(sizes) + bool(self.splits)

    @property
    def timeline(self) -> list[str]:
        """The splits in order of time, if they are cut by it. Then no column holds them."""
        later = [*self.times.starts] if self.times else []
        return [name for name in self.splits if name not in later] + later if later else []

    @property
    def columns(self) -> list[str]:
        """Those that `to_numpy` takes."""
        has_split = bool(self.splits) and not self.timeline
        return [values.column for values in self.values] + [SPLIT] * has_split

    def to_numpy(self, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
        columns = {values.column: values.to_numpy(batch[values.column]) for values in self.values}
        if SPLIT in self.columns:
            columns[SPLIT] = codes(batch[SPLIT], self.splits).astype(np.int8)
        return columns

    def split_codes(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        """Take what `to_numpy` gave, if there are splits."""
        if not (self.times and self.timeline):
            return columns[SPLIT]
        periods = np.searchsorted([*self.times.starts.values()], columns[TIME], side="right")
        return np.array([*map(self.splits.index, self.timeline)], np.int8)[periods]

    def describe(self, count: int) -> TypeEntry:
        features = {name: values.describe() for name, values in self.features.items()}
        entry: TypeEntry = {"count": count, "features": features, "splits": self.splits}
        return {**entry, "time": self.times.describe()} if self.times else entry

    def describe_label(self) -> LabelEntry | None:
        if (label := self.label) is None:
            return None
        return {**label.describe(), "classes": label.classes, "num_classes": label.num_classes}


def codes(array: pa.Array, names: list[str]) -> np.ndarray:
    found = pc.index_in(array, value_set=pa.array(names, array.type))
    return np.asarray(found.fill_null(MISSING_CLASS))
