"""The edges that a model must not see."""

import warnings
from collections.abc import Iterable

import numpy as np

from graphpipe.errors import InputError
from graphpipe.format.attributes import TRAIN, lacks_training_split
from graphpipe.format.layout import EdgePaths
from graphpipe.reading.arrays import choose
from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import Types


class HeldOut:
    """The edges that never carry messages. By default, those of every split but `train`."""

    def __init__(self, types: Types, splits: Iterable[str] | None) -> None:
        known = {name for edge in types.edges.values() for name in edge["splits"]}
        if splits is None and len(known) > 1 and TRAIN not in known:
            raise InputError(
                f"No edge split is called {TRAIN!r}. Pass held_out=, naming those of "
                f"{', '.join(sorted(known))} that must not carry messages."
            )
        self._splits = known - {TRAIN} if splits is None else set(splits)
        if unknown := self._splits - known:
            raise InputError(f"There is no edge split {min(unknown)!r} to hold out.")
        self._types = types
        for name, edge in types.edges.items() if splits is None else ():
            if lacks_training_split(edge["splits"]) and not edge["reverse_of"]:
                warnings.warn(
                    f"No split of {name} is named {TRAIN!r}, so all its edges in "
                    f"{', '.join(edge['splits'])} are held out and carry no messages. Name the "
                    f"training split {TRAIN!r}, or pass held_out=.",
                    stacklevel=3,
                )

    @classmethod
    def for_testing(cls, types: Types) -> "HeldOut":
        """The default, with no warning and no refusal."""
        return cls(
            types, {name for own in types.edges.values() for name in own["splits"]} - {TRAIN}
        )

    @classmethod
    def all_but(cls, types: Types, edge_type: str, splits: Iterable[str] | bool) -> "HeldOut":
        """Keep the edges of some `splits` and those of none, or with True all."""
        own = types.edges[edge_type]["splits"]
        if isinstance(splits, bool):
            return cls(types, [])
        names = [splits] if isinstance(splits, str) else splits
        return cls(types, set(own) - {choose(n, own, f"split of {edge_type}") for n in names})

    def positions(self, files: PartFiles, edge_type: str) -> np.ndarray:
        """Return where they are among a part's stored edges, ascending."""
        names = self._splits & set(self._types.edges[edge_type]["splits"])
        held = [files.array(self._types.edge_split_file(name, edge_type)) for name in names]
        return (
            held[0] if len(held) == 1 else np.sort(np.concatenate([np.zeros(0, np.int64), *held]))
        )

    def positions_in(self, order: np.ndarray, files: PartFiles, edge_type: str) -> np.ndarray:
        """Return where they are in another `order` of those edges."""
        held = self.positions(files, edge_type)
        return np.flatnonzero(~self.kept(files, edge_type)[order]) if len(held) else held

    def kept(self, files: PartFiles, edge_type: str) -> np.ndarray:
        """Return a mask of the stored edges that do carry messages."""
        mask = np.ones(len(files.array(EdgePaths(edge_type).indices)), bool)
        mask[self.positions(files, edge_type)] = False
        return mask
