"""Store the change's values as the previous run did, and describe the merged edges as a whole."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import sum_by
from graphpipe.blocks.exchange import Listed, Summed, one_each
from graphpipe.blocks.packed import Edges
from graphpipe.blocks.runner import Runner
from graphpipe.errors import InputError, UnknownChangeError
from graphpipe.format.attributes import LABEL, REPEATS, TIME, ArrayColumn, Attributes, Times
from graphpipe.format.manifest import ArrayEntry, EdgeEntry
from graphpipe.settings.models import EdgeSource
from graphpipe.settings.schema import Schema
from graphpipe.spark.work import Work
from graphpipe.stages.changes.tallies import Chunks, Tally
from graphpipe.stages.features.fitting import Earlier
from graphpipe.stages.ids.encode import edge_attributes
from graphpipe.stages.inputs import times
from graphpipe.stages.inputs.previous import OldRun
from graphpipe.stages.inputs.splits import of_split_names
from graphpipe.stages.inputs.stage import Staged, StagedEdges


def as_before(
    work: Work, schema: Schema, staged: Staged, old: OldRun
) -> tuple[list[Attributes], list[str]]:
    """Return how to store each source's change, and the warnings."""
    entries = [old.manifest["edge_types"][source.name] for source in schema.sources]
    edges = [*map(_widened, staged.edges, schema.sources, entries)]
    earlier = {s.name: Earlier.of(entry) for s, entry in zip(schema.sources, entries, strict=True)}
    try:
        found, warnings = edge_attributes(work, schema, replace(staged, edges=edges), earlier)
    except InputError as error:
        raise UnknownChangeError(str(error).partition(". ")[0]) from None
    for source, attributes, entry in zip(schema.sources, found, entries, strict=True):
        label, before = attributes.label, entry.get("label")
        if attributes.describe(0)["features"] != entry["features"] or (
            label and before and (label.dtype, [*label.shape]) != (before["dtype"], before["shape"])
        ):
            raise UnknownChangeError(f"the values of {source.name} have another type or width")
    return found, warnings


def _widened(change: StagedEdges, source: EdgeSource, old: EdgeEntry) -> StagedEdges:
    """Add what only the stored edges can tell. The cuts of a split by time come later."""

    def shaped(column: ArrayColumn, form: ArrayEntry) -> ArrayColumn:
        return column if change.frame.rows else replace(column, shape=tuple(form["shape"]))

    given, starts = change.attributes, dict.fromkeys((source.time_split or [])[2::2], 0)
    attributes = Attributes(
        features={
            name: shaped(form, old["features"][name]) for name, form in given.features.items()
        },
        label=given.label and shaped(given.label, old["label"]),
        splits=sorted({*given.splits, *old["splits"]}) if source.split else given.splits,
        times=Times(old["time"]["unit"] is not None, starts) if source.time else None,
    )
    return replace(change, attributes=attributes)


class _Rows(NamedTuple):
    """As an argument, gives each chunk the values that are its source's rows."""

    edges: Edges
    ends: tuple[Tally, Tally]
    source: int | None
    """None for a reverse."""
    is_undirected: bool

    def values(self) -> dict[str, np.ndarray]:
        carried = (self.source is not None and len(self.edges.row) and self.edges.carried) or {}
        if not (carried and self.is_undirected):
            return carried
        once = self.ends[0].slot.take(self.edges.row) <= self.ends[1].slot.take(self.edges.column)
        return {name: column[once] for name, column in carried.items()}


class _Seen(NamedTuple):
    bounds: dict[str, tuple[int, int]]
    splits: np.ndarray
    """How many edges each has."""


def of_all(
    runner: Runner,
    schema: Schema,
    chunks: Chunks,
    sources: list[Attributes],
    titles: dict[str, str],
) -> tuple[list[Attributes], list[str]]:
    """Work out anew what depends on every edge. Also return the warnings."""
    kinds = [schema.edge_types[edge_type] for edge_type, _ in chunks.sizes]
    if not any(
        a.row_bytes or e.undirected for a, e in zip(sources, schema.edge_types, strict=False)
    ):
        return sources, []
    owners = [None if edge.reverse_of else edge.source for edge in kinds]
    slots = chunks.tallies[0].only("slot"), chunks.tallies[1].only("slot")
    rows = _Rows(
        chunks.edges.each, slots, one_each(owners), one_each([e.undirected for e in kinds])
    )

    def look() -> list[_Seen]:
        seen = runner.run(_look, rows, sources)
        return [
            _joined([some for some, owner in zip(seen, owners, strict=True) if owner == number])
            for number in range(len(sources))
        ]

    names, seen = [source.name for source in schema.sources], look()
    spans = {
        name: times.Span(attributes.times.are_moments, *found.bounds.get(TIME, (None, None)))
        for name, attributes, found in zip(names, sources, seen, strict=True)
        if attributes.times
    }
    timelines = {source.name: source.time_split for source in schema.sources if source.time_split}
    timed = times.times_of(spans, timelines, functools.partial(_count, runner, rows, names))
    sources = [_described(a, timed.get(n), s) for a, n, s in zip(sources, names, seen, strict=True)]
    warnings = []
    for source, attributes, found in zip(
        schema.sources, sources, look() if timelines else seen, strict=True
    ):
        title, counts = (
            titles[f"edges/{source.name}"],
            dict(zip(attributes.splits, found.splits, strict=True)),
        )
        if isinstance(source.split, str) and not all(counts.values()):
            raise UnknownChangeError(f"a split of {title} has lost its last edge")
        warnings += of_split_names(attributes.splits, title, of_edges=True)
        warnings += times.of_empty_splits(
            attributes.timeline, map(counts.__getitem__, attributes.timeline), title
        )
    return sources, warnings


def _described(attributes: Attributes, timed: Times | None, seen: _Seen) -> Attributes:
    if (label := attributes.label) and label.classes is None and label.num_classes is not None:
        label = replace(label, num_classes=seen.bounds.get(LABEL, (-1, -1))[1] + 1)
    most = seen.bounds.get(REPEATS, (1, 1))[1]
    return replace(attributes, label=label, times=timed, most_repeats=most)


def _look(rows: _Rows, sources: list[Attributes]) -> Listed[_Seen]:
    attributes, values = sources[rows.source or 0], rows.values()
    bounds = {
        name: (int(column.min()), int(column.max()))
        for name, column in values.items()
        if name in (TIME, LABEL, REPEATS) and column.dtype.kind in "iu" and column.size
    }
    codes = attributes.split_codes(values) if values and attributes.splits else np.zeros(0, np.int8)
    return Listed(_Seen(bounds, np.bincount(codes[codes >= 0], minlength=len(attributes.splits))))


def _joined(seen: list[_Seen]) -> _Seen:
    bounds: dict[str, tuple[int, int]] = {}
    for name, pair in (item for some in seen for item in some.bounds.items()):
        both = *pair, *bounds.get(name, pair)
        bounds[name] = min(both), max(both)
    return _Seen(bounds, np.sum([some.splits for some in seen], axis=0))


@dataclass(frozen=True)
class _Counts:
    buckets: np.ndarray
    edges: np.ndarray

    def __add__(self, other: "_Counts") -> "_Counts":
        buckets, codes = np.unique(np.append(self.buckets, other.buckets), return_inverse=True)
        return _Counts(buckets, sum_by(codes, np.append(self.edges, other.edges), len(buckets)))


def _count(
    runner: Runner, rows: _Rows, names: list[str], wanted: list[str], by: times.Buckets
) -> np.ndarray:
    counts = runner.run(_count_times, rows, [*map(names.index, wanted)], by)
    return np.stack([counts.buckets, counts.edges])


def _count_times(rows: _Rows, sources: list[int], by: times.Buckets) -> Summed[_Counts]:
    found = (rows.values() if rows.source in sources else {}).get(TIME, np.zeros(0, np.int64))
    found = found[np.isin(found >> by.wider, by.found)] if by.found else found
    return Summed(_Counts(*np.unique(found >> by.shift, return_counts=True)))
