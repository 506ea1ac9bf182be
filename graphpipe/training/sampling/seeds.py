"""A rank's seeds. Those of a split, or all, are left in their files."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.reading.files import PartFiles
from graphpipe.sampling.columns import INTEGERS, Columns


class Chosen(NamedTuple):
    ids: np.ndarray
    """Global ids, or rows of a source and a target."""
    where: np.ndarray
    """Their places in the run, or their positions among those that were given."""


class GivenSeeds:
    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self.count = rows, len(rows)

    def read(self, numbers: np.ndarray) -> Chosen:
        return Chosen(self._rows[numbers], numbers)


class StoredSeeds:
    def __init__(
        self,
        parts: list[PartFiles],
        split: str | None,
        sizes: list[int],
        at: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """`split` is a file. Without one, all of each part's `sizes` count. `at` takes places."""
        self._parts, self._at = np.array([files.number for files in parts], np.int64), at
        self._members = (
            Columns({own.number: own for own in parts}, {split: INTEGERS}) if split else None
        )
        self._bounds = offsets_of([len(files.array(split)) for files in parts] if split else sizes)
        self.count = int(self._bounds[-1])

    def read(self, numbers: np.ndarray) -> Chosen:
        which = np.searchsorted(self._bounds, numbers, side="right") - 1
        places = self._parts[which] << ID_BITS | numbers - self._bounds[which]
        if self._members:
            places = places & ~ID_MASK | self._members.gather(places).view(np.int64)[:, 0]
        return Chosen(self._at(places), places)


Seeds = GivenSeeds | StoredSeeds


def global_ids_at(offsets: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.asarray(offsets[places >> ID_BITS] + (places & ID_MASK))
