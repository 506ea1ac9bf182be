"""Collect what the driver needs to know of the degrees: histograms and the top hubs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphpipe.arrays.ops import runs
from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Summed, one_each
from graphpipe.blocks.runner import Runner
from graphpipe.format.arrays import SIDES
from graphpipe.settings.schema import EdgeType, Schema
from graphpipe.stages.degrees.columns import added_up
from graphpipe.stages.degrees.salting import HOT_KEYS_PER_TASK, MIN_HOT_EDGES, Salting
from graphpipe.stages.degrees.skew import Histogram, merge
from graphpipe.storage.location import Location

_TOP_HUBS = 20
Key = tuple[str, str]
"""An edge type and a side; or a node type, and what is counted of it."""


@dataclass(frozen=True)
class Profile:
    sides: dict[Key, Histogram]
    """By edge type and side."""
    top: dict[Key, list[dict[str, Any]]]
    """The `id`, as text, and `degree` of the largest vertices."""
    rows: dict[str, Histogram]
    """By node type: the edges in each vertex's rows, over all edge types."""
    listed: dict[str, Histogram]
    """By node type, if it has a table: how often each vertex is in it."""
    hot: dict[Key, list[dict[str, Any]]]
    """The `id`, `degree` and `salts` of the keys that are hot in a join of `tasks` tasks."""
    tasks: int

    def vertices(self, node_type: str) -> int:
        return self.rows[node_type].count

    def edges(self, edge: EdgeType) -> int:
        return self.sides[edge.name, "in"].edges


class Counts(NamedTuple):
    """The files of a node type's buckets, and the sums of their columns to look at."""

    folder: Location
    terms: dict[Key, list[str]]


@dataclass(frozen=True)
class _Seen:
    histograms: dict[Key, Histogram]
    largest: dict[Key, list[tuple[int, Any]]]
    """Each as its negated degree and its id, ascending."""
    most: int

    def __add__(self, other: _Seen) -> _Seen:
        histograms, largest = self.histograms | other.histograms, self.largest | other.largest
        for key in self.histograms.keys() & other.histograms.keys():
            histograms[key] = merge([self.histograms[key], other.histograms[key]])
            largest[key] = sorted(self.largest[key] + other.largest[key])[: self.most]
        return _Seen(histograms, largest, self.most)


def profile_degrees(runner: Runner, schema: Schema, buckets: list[Counts], tasks: int) -> Profile:
    """Each bucket's `terms` must have its type's sides, its `rows`, and any `listed`."""
    tables = parquet.tables_in([counts.folder / f"{n}.parquet" for n, counts in enumerate(buckets)])
    seen = runner.run(_look, tables, one_each(buckets), max(_TOP_HUBS, HOT_KEYS_PER_TASK * tasks))
    of_nodes = {
        what: {n: seen.histograms[n, what] for n in schema.nodes if (n, what) in seen.histograms}
        for what in ("rows", "listed")
    }
    profile = Profile({}, {}, of_nodes["rows"], of_nodes["listed"], {}, tasks)
    sides = [(edge, side) for edge in schema.edge_types for side in SIDES]
    for edge, side in sorted(sides, key=lambda pair: pair[0].node_type(pair[1])):
        profile.sides[edge.name, side] = seen.histograms[key := (edge.name, side)]
        salting = Salting(profile.sides[key].edges, tasks)
        largest: list[dict[str, Any]] = [
            {"id": id.decode(errors="replace") if isinstance(id, bytes) else str(id), "degree": -n}
            for n, id in seen.largest[key]
        ]
        profile.top[key] = largest[:_TOP_HUBS]
        hot = [vertex for vertex in largest if vertex["degree"] > salting.threshold]
        profile.hot[key] = [key | {"salts": salting.salts_of(key["degree"])} for key in hot]
    return profile


def _look(table: pa.Table, counts: Counts, most: int) -> Summed[_Seen]:
    seen = _Seen({}, {}, most)
    ids = table["id"] if table["id"].type == pa.int64() else table["id"].cast(pa.large_binary())
    for key, terms in counts.terms.items():
        degrees = added_up(table, terms)
        seen.histograms[key] = Histogram(*runs(ascending := np.sort(degrees)))
        may_be_hot = np.count_nonzero(ascending > MIN_HOT_EDGES)
        count = int(np.clip(may_be_hot, _TOP_HUBS, most)) if key[1] in SIDES else 0
        seen.largest[key] = _largest(ids, degrees, ascending[len(ids) - min(count, len(ids)) :])
    return Summed(seen)


def _largest(ids: pa.ChunkedArray, degrees: np.ndarray, top: np.ndarray) -> list[tuple[int, Any]]:
    """`top` has the highest degrees, ascending. Ties go to the lower id."""
    if not len(top) or not len(rows := np.flatnonzero(degrees >= max(top[0], 1))):
        return []
    ranked = pa.table({"rank": -degrees[rows], "id": ids.take(rows)})
    chosen = ranked.take(pc.bottom_k_unstable(ranked, len(top), ["rank", "id"]))
    return sorted(zip(*chosen.to_pydict().values(), strict=True))
