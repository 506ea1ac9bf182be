"""A run's node and edge types, as its manifest gives them."""

import functools
import itertools
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.format.arrays import SIDES, EdgePaths, NodePaths
from graphpipe.format.manifest import ArrayEntry, Manifest, TypeEntry
from graphpipe.format.times import microseconds
from graphpipe.reading.arrays import choose

EdgeTypeName = str | tuple[str, str, str] | None
"""`src__relation__dst`, or the three as a tuple, or None where a run has one edge type."""


def places_in_x(entry: TypeEntry) -> Iterator[tuple[int, ArrayEntry]]:
    """Yield where each feature starts when they stand side by side, and its form."""
    forms = entry["features"].values()
    widths = (math.prod(form["shape"]) for form in forms)
    return zip(itertools.accumulate(widths, initial=0), forms, strict=False)


class Types:
    def __init__(self, manifest: Manifest) -> None:
        self.nodes, self.edges = manifest["node_types"], manifest["edge_types"]
        self.parts: int = manifest["parts"]
        self.row_side: str = manifest["direction"]
        self.column_side = "out" if self.row_side == "in" else "in"
        self._as_of = manifest.get("as_of")
        self._offsets = {name: np.array(node["offsets"]) for name, node in self.nodes.items()}

    @property
    def is_plain(self) -> bool:
        return len(self.nodes) == len(self.edges) == 1

    @functools.cached_property
    def now(self) -> int:
        """The moment that the run stands for."""
        return microseconds(datetime.fromisoformat(str(self._as_of)))

    def node(self, name: str | None) -> str:
        return choose(name, list(self.nodes), "node type")

    def id_type(self, name: str) -> pa.DataType:
        """Return one in which a node type's ids can be joined, however many they are."""
        return pa.large_string() if self.nodes[name]["id_type"] == "string" else pa.int64()

    def edge(self, name: EdgeTypeName) -> str:
        joined = "__".join(name) if isinstance(name, tuple) else name
        return choose(joined, list(self.edges), "edge type")

    def triple(self, name: EdgeTypeName) -> tuple[str, str, str]:
        entry = self.edges[self.edge(name)]
        return entry["src"], entry["relation"], entry["dst"]

    def with_same_rows(self, name: str) -> list[str]:
        """Return an edge type, its reverse, and any that were read from the same rows."""
        family = {
            edge_type: entry["reverse_of"] or edge_type for edge_type, entry in self.edges.items()
        }
        shared = {family[name], *self.edges[family[name]].get("same_rows_as", ())}
        return [edge_type for edge_type in self.edges if family[edge_type] in shared]

    def end(self, name: EdgeTypeName, side: str) -> str:
        """Return the node type that has `in` or `out` degrees in an edge type."""
        return self.triple(name)[2 if choose(side, list(SIDES), "side") == "in" else 0]

    def rows(self, name: EdgeTypeName) -> str:
        return self.end(name, self.row_side)

    def columns(self, name: EdgeTypeName) -> str:
        return self.end(name, self.column_side)

    def degree_groups(self, side: str, by: str) -> dict[Any, tuple[str, list[str]]]:
        """Return, for each degree tensor, its node type and the edge types that add up to it."""
        ends = {name: self.end(name, side) for name in self.edges}
        if choose(by, ["edge_type", "node_type"], "grouping") == "edge_type":
            return {self.triple(name): (ends[name], [name]) for name in self.edges}
        return {n: (n, [e for e in self.edges if ends[e] == n]) for n in self.nodes}

    def label_file(self, node_type: str | None) -> str:
        name = self.node(node_type)
        if self.nodes[name]["label"] is None:
            raise InputError(f"The node type {name} has no label. Name one in the job's settings.")
        return NodePaths(name).label

    def edge_file(self, kind: Literal["label", "time"], edge_type: EdgeTypeName) -> str:
        if kind not in self.edges[name := self.edge(edge_type)]:
            flag = "--time" if kind == "time" else "--edge-label"
            raise InputError(f"The edge type {name} has no {kind}. Run the job with {flag}.")
        return EdgePaths(name).time if kind == "time" else EdgePaths(name).label

    def weight(self, feature: str, edge_type: EdgeTypeName) -> ArrayEntry:
        """Return the form of a feature that weighs edges."""
        features = self.edges[name := self.edge(edge_type)]["features"]
        form = features[choose(feature, list(features), f"feature of {name}")]
        if math.prod(form["shape"]) != 1 or "categories" in form.get("transform", ()):
            raise InputError(
                f"A weight is one number for each edge, and {feature} of {name} is not."
            )
        return form

    def categories(self, node_type: str) -> dict[int, int]:
        """Return how many codes each category has, with 0, by its place in `x`."""
        forms = ((at, form.get("transform")) for at, form in places_in_x(self.nodes[node_type]))
        return {at: len(t["categories"]) + 1 for at, t in forms if t and "categories" in t}

    def split_file(self, split: str, node_type: str | None) -> str:
        name = self.node(node_type)
        split = choose(split, self.nodes[name]["splits"], f"split of {name}")
        return NodePaths(name).split(split)

    def edge_split_file(self, split: str, edge_type: EdgeTypeName) -> str:
        name = self.edge(edge_type)
        split = choose(split, self.edges[name]["splits"], f"split of {name}")
        return EdgePaths(name).split(split)

    def offsets(self, name: str | None) -> np.ndarray:
        return self._offsets[self.node(name)]

    def owners(self, name: str | None, global_ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets(name), global_ids, side="right") - 1
