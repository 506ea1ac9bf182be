"""What is done to a feature's values before they are stored, and how a reader gets floats back."""

from dataclasses import asdict, dataclass
from typing import cast

import numpy as np

from graphpipe.format.manifest import ArrayEntry, TransformEntry

CATEGORY, LOG1P, STANDARDIZE, FLOAT16, INT8 = "category", "log1p", "standardize", "float16", "int8"
INT8_MAX = 127


@dataclass(frozen=True)
class Transform:
    """The steps, and what was fitted for them."""

    steps: list[str]
    categories: list[str] | None = None
    """They count from 1. Any other value, and null, is 0."""
    mean: list[float] | None = None
    std: list[float] | None = None
    """These two have one for each number in a row."""
    scale: float | None = None
    """What an int8 of 1 stands for."""

    @property
    def dtype(self) -> str:
        last = self.steps[-1]
        return {CATEGORY: "int32", FLOAT16: FLOAT16, INT8: INT8}.get(last, "float32")

    @property
    def most(self) -> float:
        """The largest reshaped value that is stored as itself."""
        return (INT8_MAX + 0.5) * self.scale if self.scale else float(np.finfo(self.dtype).max)

    def reshaped(self, values: np.ndarray) -> np.ndarray:
        """Take rows of float64 through all steps before that of storage."""
        values = np.log1p(values) if LOG1P in self.steps else values
        return values if self.mean is None else (values - self.mean) / self.std

    def stored(self, values: np.ndarray) -> np.ndarray:
        values = self.reshaped(values.astype(np.float64))
        if self.scale is not None:
            values = np.rint(values / self.scale).clip(-INT8_MAX, INT8_MAX)
        return values.astype(self.dtype)

    def describe(self) -> TransformEntry:
        return cast(TransformEntry, {k: v for k, v in asdict(self).items() if v is not None})

    @classmethod
    def of(cls, entry: ArrayEntry) -> "Transform | None":
        return cls(**entry["transform"]) if "transform" in entry else None


def unscaled(stored: np.ndarray, entry: ArrayEntry) -> np.ndarray:
    """Return the values that a feature's stored rows stand for."""
    scale = entry["transform"].get("scale") if "transform" in entry else None
    return stored if scale is None else stored * np.float32(scale)
