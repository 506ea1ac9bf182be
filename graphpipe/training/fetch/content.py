"""A whole part's features, as a model takes them."""

import math
from collections.abc import Iterable

import numpy as np

from graphpipe.format.arrays import TypePaths
from graphpipe.format.manifest import TypeEntry
from graphpipe.format.times import YEAR
from graphpipe.format.transforms import unscaled
from graphpipe.reading.files import PartFiles


def inputs(
    paths: TypePaths, entry: TypeEntry, pieces: Iterable[tuple[PartFiles, np.ndarray | slice]]
) -> np.ndarray:
    """Put all of a type's features side by side, as float32, for some rows of each part."""
    forms = {paths.feature(name): form for name, form in entry["features"].items()}
    found = [np.zeros((0, sum(math.prod(form["shape"]) for form in forms.values())), np.float32)]
    for files, rows in pieces:
        stored = ((files.array(file)[rows], form) for file, form in forms.items())
        columns = [
            (files.types.now - values) / YEAR if "unit" in form else unscaled(values, form)
            for values, form in stored
        ]
        flat = [column if column.ndim == 2 else column[:, None] for column in columns]
        found.append(np.concatenate(flat, axis=1, dtype=np.float32))
    return np.concatenate(found)
