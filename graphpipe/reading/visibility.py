"""The one rule for which edges training may see. The job and every reader ask it here.

An edge is *held out* if its split is, or if its time lies in a *period* that is. Periods come from
the splits that were cut by time, and hold for every type that has times: a graph has one timeline.
A reverse or a twin has its edge's split and time, and so needs no rule of its own.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths
from graphpipe.format.attributes import TRAIN, lacks_training_split
from graphpipe.reading.arrays import choose
from graphpipe.reading.files import PartFiles

Period = tuple[int, int]
"""Its first and its last time."""
Entries = Mapping[str, Mapping[str, Any]]
"""The manifest's edge types. Only `splits` and `time` are used."""
EARLIEST, LATEST = -(2**63), 2**63 - 1
_NONE = np.zeros(0, np.int64)


class Hidden(NamedTuple):
    """Of one edge type."""

    splits: list[str]
    periods: list[Period]


def periods_of(entry: Mapping[str, Any]) -> dict[str, Period]:
    """Return those of a type's splits, if they were cut by time."""
    if not (starts := entry.get("time", {}).get("starts")):
        return {}
    (first,) = set(entry["splits"]) - set(starts)
    bounds = [EARLIEST, *starts.values(), LATEST + 1]
    return {name: (bounds[n], bounds[n + 1] - 1) for n, name in enumerate([first, *starts])}


def _merged(periods: Iterable[Period]) -> list[Period]:
    merged: list[Period] = []
    for low, high in sorted(period for period in periods if period[0] <= period[1]):
        if merged and low <= merged[-1][1] + 1:
            low, high = merged[-1][0], max(high, merged.pop()[1])
        merged.append((low, high))
    return merged


@dataclass(frozen=True)
class Visibility:
    """With just the `edges`, all is visible."""

    edges: Entries
    splits: frozenset[str] = frozenset()
    """Those that are held out, in the types whose splits are not by time."""
    periods: tuple[Period, ...] = ()
    shown: str | None = None
    """A split whose edges are visible all the same."""

    @classmethod
    def of(cls, edges: Entries, held_out: Iterable[str] | None = None) -> "Visibility":
        """By default, every split but `train` is held out."""
        known = {name for edge in edges.values() for name in edge["splits"]}
        for name, edge in edges.items() if held_out is None else ():
            if lacks_training_split(edge["splits"]):
                raise InputError(
                    f"No split of {name} is named {TRAIN!r}, so it is not clear which of "
                    f"{', '.join(edge['splits'])} training may see. Name the training split "
                    f"{TRAIN!r}, or give the trainer the others in held_out=."
                )
        given = [held_out] if isinstance(held_out, str) else held_out
        splits = known - {TRAIN} if given is None else set(given)
        if unknown := splits - known:
            raise InputError(f"There is no edge split {min(unknown)!r} to hold out.")
        periods = [
            p for entry in edges.values() for n, p in periods_of(entry).items() if n in splits
        ]
        if periods:
            check_one_unit(edges)
        return cls(edges, frozenset(splits), tuple(periods))

    @classmethod
    def only(cls, edges: Entries, edge_type: str, splits: Iterable[str] | bool) -> "Visibility":
        """Of one type, show the edges of some `splits` and those of none, or with True all."""
        stored = edges[edge_type]["splits"]
        names = stored if splits is True else [splits] if isinstance(splits, str) else splits or []
        others = set(stored) - {choose(name, stored, f"split of {edge_type}") for name in names}
        return cls.of({edge_type: edges[edge_type]}, others)

    def until(self, time: int) -> "Visibility":
        """Let no period hide what is at that time or before it."""
        periods = tuple((max(low, time + 1), high) for low, high in self.periods if high > time)
        return dataclasses.replace(self, periods=periods)

    def showing(self, split: str | None) -> "Visibility":
        return dataclasses.replace(self, shown=split)

    def hidden(self, edge_type: str) -> Hidden:
        """Where periods are the type's own splits, give those, since they read less."""
        entry = self.edges[edge_type]
        periods = _merged(self.periods) if "time" in entry else []
        if of_type := periods_of(entry):
            splits = [n for n, p in of_type.items() if _merged([*periods, p]) == periods]
            periods = [] if _merged(of_type[name] for name in splits) == periods else periods
        else:
            splits = [name for name in entry["splits"] if name in self.splits]
        return Hidden([name for name in splits if name != self.shown], periods)

    def positions(self, files: PartFiles, edge_type: str) -> np.ndarray:
        """Return where the held-out edges are among those that a part stores, ascending."""
        splits, periods = self.hidden(edge_type)
        if periods or len(splits) > 1:
            return np.flatnonzero(~self.kept(files, edge_type))
        return files.array(EdgePaths(edge_type).split(splits[0])) if splits else _NONE

    def positions_in(self, order: np.ndarray, files: PartFiles, edge_type: str) -> np.ndarray:
        """Return where they are in another `order` of those edges."""
        if not any(self.hidden(edge_type)):
            return _NONE
        return np.flatnonzero(~self.kept(files, edge_type).take(order, mode="clip"))

    def kept(self, files: PartFiles, edge_type: str) -> np.ndarray:
        """Return a mask of the stored edges that are visible."""
        (splits, periods), paths = self.hidden(edge_type), EdgePaths(edge_type)
        mask = np.ones(files.edge_count(edge_type), bool)
        for name in splits:
            mask[files.array(paths.split(name))] = False
        for low, high in periods:
            times = files.array(paths.time)
            mask &= (times < low) | (times > high)
        if periods and self.shown in self.edges[edge_type]["splits"]:
            mask[files.array(paths.split(str(self.shown)))] = True
        return mask

    def examples(self, files: PartFiles, edge_type: str, split: str) -> np.ndarray:
        """Return the positions of a split's edges. One to train on loses those in a held period."""
        members = files.array(files.types.edge_split_file(split, edge_type))
        splits, periods = self.hidden(edge_type)
        if split in (*self.splits, *splits) or not periods:
            return members
        return np.asarray(members[self.kept(files, edge_type)[members]])

    def held_ends(self, files: PartFiles, edge_type: str, side: str) -> np.ndarray:
        """Return the global id of the target (`in`) or the source of each held-out edge."""
        if not len(held := self.positions(files, edge_type)):
            return _NONE
        return np.asarray(files.global_ends(edge_type, held)[int(side == "in")])


def check_one_unit(edges: Entries) -> None:
    """The job refuses such a graph since 0.3.0."""
    units = {edge["time"]["unit"]: name for name, edge in edges.items() if "time" in edge}
    if len(units) > 1:
        raise InputError(
            f"The times of {units['us']} are moments and those of {units[None]} are integers, so "
            f"they share no timeline. Run the job with a time_unit for {units[None]}."
        )
