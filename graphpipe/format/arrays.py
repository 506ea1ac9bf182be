"""The files of a part. Paths, checks, pruning and refresh all go by what is declared here."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

SIDES = ("in", "out")
SUFFIX = ".npy"


@dataclass
class Array:
    """Read from a `TypePaths`, it gives the array's path."""

    dtypes: tuple[type, ...] = (np.int64,)
    """Empty where the manifest gives the dtype and the shape."""
    length: Literal["type", "in", "out"] | None = None
    """A row for each of the type's vertices or edges, or for each vertex at one side of those."""
    width: tuple[int, ...] = ()
    when: str | None = None
    """The key of the type's manifest entry without which there is no such array."""
    is_renewed: bool = False
    """A refresh writes it anew for a node type."""
    is_folder: bool = False
    """It stands for one array for each name that the manifest lists."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name, ARRAYS[name] = name, self

    def __get__(self, paths: "TypePaths", _: type) -> str:
        return f"{paths.group}/{paths.name}/{self.name}{'/' if self.is_folder else SUFFIX}"


ARRAYS: dict[str, Array] = {}


@dataclass(frozen=True)
class TypePaths:
    """The files of one node or edge type, relative to a part's folder."""

    group: ClassVar[str]
    name: str

    label = Array((), "type", when="label", is_renewed=True)
    time = Array(length="type", when="time", is_renewed=True)
    features = Array((), "type", when="features", is_renewed=True, is_folder=True)
    splits = Array(when="splits", is_renewed=True, is_folder=True)

    def feature(self, column: str) -> str:
        return f"{self.features}{column}{SUFFIX}"

    def split(self, split: str) -> str:
        return f"{self.splits}{split}{SUFFIX}"


class NodePaths(TypePaths):
    group = "nodes"

    mirrors = Array()
    hubs = Array()

    @property
    def ids(self) -> str:
        return f"{self.group}/{self.name}/ids.parquet"


class EdgePaths(TypePaths):
    group = "edges"

    indptr = Array()
    indices = Array((np.int32, np.int64))
    hub_rows = Array()
    hub_pieces = Array(width=(3,))
    in_degree = Array(length="in")
    out_degree = Array(length="out")
    time_order = Array((np.int32, np.int64), "type", when="time")
    repeats = Array((np.uint8, np.int64), "type", when="most_repeats")

    def degree(self, side: str) -> str:
        return self.in_degree if side == "in" else self.out_degree


class PartFile(NamedTuple):
    """A path within a part's folder, taken apart."""

    paths: TypePaths
    array: Array | None
    member: str
    """The name of the feature or the split."""

    @classmethod
    def of(cls, path: str) -> "PartFile":
        group, name, kind, *member = path.rpartition(".")[0].split("/")
        paths = NodePaths(name) if group == NodePaths.group else EdgePaths(name)
        return cls(paths, ARRAYS.get(kind), "".join(member))


def index_dtype(count: int) -> type[np.int32] | type[np.int64]:
    """Choose the type of `indices` for local ids from 0 up to `count`."""
    return np.int32 if count < 2**31 else np.int64
