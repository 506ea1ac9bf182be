"""A rank's seeds. Those of a split, or all, are left in their files."""

import itertools
from collections.abc import Callable
from typing import Protocol

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import World
from graphpipe.sampling.columns import Column
from graphpipe.sampling.routing import Router

IDS = "ids"
Fields = dict[str, np.ndarray]
"""A row for each seed. `IDS` has global ids, or a source and a target. The rest go to the batch."""
Readers = dict[str, Callable[[np.ndarray], np.ndarray]]
"""For each of those fields, what reads it at some places."""


class Seeds(Protocol):
    count: int

    def read(self, numbers: np.ndarray) -> Fields: ...


class HeldSeeds:
    def __init__(self, fields: Fields) -> None:
        self._fields, self.count = fields, len(fields[IDS])

    def read(self, numbers: np.ndarray) -> Fields:
        return {name: values[numbers] for name, values in self._fields.items()}


class StoredSeeds:
    def __init__(
        self,
        here: Router,
        split: str | None,
        sizes: list[int],
        readers: Readers,
        skipped: list[np.ndarray] | None = None,
    ) -> None:
        """`split` is a file. Without one, all of each part's `sizes` count.

        `skipped` has, for each part, the ascending numbers of those among them that are no seeds.
        """
        self._parts, self._readers = np.array(list(here.parts), np.int64), readers
        self._members = Column(here, split) if split else None
        parts = here.parts.values()
        self._bounds = offsets_of([len(files.array(split)) for files in parts] if split else sizes)
        shifted = itertools.starmap(np.add, zip(skipped or [], self._bounds, strict=False))
        self._gaps = np.concatenate([self._bounds[:0], *shifted])
        self._gaps -= np.arange(len(self._gaps))
        """How many seeds come before each that is skipped."""
        self.count = int(self._bounds[-1]) - len(self._gaps)

    def read(self, numbers: np.ndarray) -> Fields:
        numbers = numbers + np.searchsorted(self._gaps, numbers, side="right")
        which = np.searchsorted(self._bounds, numbers, side="right") - 1
        places = self._parts[which] << ID_BITS | numbers - self._bounds[which]
        if self._members:
            places = places & ~ID_MASK | self._members.at(places)
        return {name: read(places) for name, read in self._readers.items()}


class EvenShare:
    """As many as every other rank has, give or take one. Making it is a collective.

    A rank with too many gives away its last, and the others hold those in memory.
    """

    def __init__(self, held: Seeds, counts: list[int], world: World) -> None:
        shares, moves = moves_to_even(counts, world.rank)
        sent, received = np.maximum(moves, 0).tolist(), np.maximum(-moves, 0).tolist()
        self._held, self.count = held, int(shares[world.rank])
        leaving = held.read(np.arange(min(self.count, held.count), held.count))
        self._taken = HeldSeeds(
            {n: world.exchange(tensor(rows), sent, received).numpy() for n, rows in leaving.items()}
        )

    def read(self, numbers: np.ndarray) -> Fields:
        if not (is_taken := numbers >= self._held.count).any():
            return self._held.read(numbers)
        from_held = self._held.read(numbers[~is_taken])
        taken = self._taken.read(numbers[is_taken] - self._held.count)
        order = np.argsort(np.argsort(is_taken, kind="stable"))
        return {name: np.concatenate([from_held[name], taken[name]])[order] for name in from_held}


def moves_to_even(counts: list[int], rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each rank's share, and what this rank gives to each, or below 0 takes from it.

    The odd ones stay with the ranks that have the most, so that as few move as can be.
    """
    held, (least, odd) = np.array(counts), divmod(sum(counts), len(counts))
    shares = np.full(len(held), least)
    shares[np.argsort(-held, kind="stable")[:odd]] += 1
    spare, wanted = (offsets_of(np.maximum(sign * (held - shares), 0)) for sign in (1, -1))
    given = np.diff(wanted.clip(spare[rank], spare[rank + 1]))
    return shares, given - np.diff(spare.clip(wanted[rank], wanted[rank + 1]))
