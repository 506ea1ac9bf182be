"""A whole part's features, as a model takes them."""

import math

import numpy as np

from graphpipe.format.arrays import TypePaths
from graphpipe.format.manifest import NodeEntry, TypeEntry
from graphpipe.format.transforms import unscaled
from graphpipe.reading.files import PartFiles

Rows = np.ndarray | slice


def no_inputs(entry: TypeEntry, count: int = 0) -> np.ndarray:
    """Return zeros in the shape of a node or edge type's `inputs`."""
    width = sum(math.prod(feature["shape"]) for feature in entry["features"].values())
    return np.zeros((count, width), np.float32)


def inputs(files: PartFiles, paths: TypePaths, entry: TypeEntry, rows: Rows) -> np.ndarray:
    """Put all of a type's features side by side, as float32."""
    columns = [
        unscaled(files.array(paths.feature(n))[rows], form) for n, form in entry["features"].items()
    ]
    flat = [column if column.ndim == 2 else column[:, None] for column in columns]
    return np.concatenate(flat, axis=1, dtype=np.float32)


def no_labels(entry: NodeEntry) -> np.ndarray:
    assert entry["label"]
    return np.zeros((0, *entry["label"]["shape"]), entry["label"]["dtype"])
