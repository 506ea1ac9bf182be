"""Apply the change to the stored edges that it may touch. Equal edges meet by a hash."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphpipe.arrays.compiled import hashed
from graphpipe.arrays.ops import (
    break_ties,
    factorize,
    groups_of,
    offsets_of,
    run_starts,
    sort_order,
    sum_by,
)
from graphpipe.blocks.exchange import (
    Blocks,
    Kept,
    Listed,
    Received,
    Sent,
    Split,
    Summed,
    one_each,
    send,
)
from graphpipe.blocks.packed import EDGE_BYTES, Edges, Ends, even_count
from graphpipe.blocks.records import take
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.errors import UnknownChangeError
from graphpipe.format.attributes import REPEATS, TIME
from graphpipe.stages.changes.tallies import Chunks, Tally, tallied


class Loose(NamedTuple):
    row: np.ndarray
    column: np.ndarray
    """These two are slots."""
    weight: np.ndarray
    """How many rows of a table it stands for. Those that went count as negative."""
    held: np.ndarray
    """The part that stored it, or -1 for rows of the change."""
    carried: dict[str, np.ndarray] | None

    def ties(self) -> np.ndarray:
        return Edges(self.row, self.column, self.carried).ties()


class Kind(NamedTuple):
    """Of an edge type."""

    is_undirected: bool
    row_bytes: int


@scoped
def resolve(
    runner: Runner, loose: Blocks[Loose], sizes: list[tuple[int, int]], kinds: list[Kind], most: int
) -> tuple[Chunks, int]:
    """`sizes` has each block's edge type and rows. Also count the edges that are new."""
    types, rows = np.array(sizes).T
    fitting = [max(int(most / (1 + kind.row_bytes / EDGE_BYTES)), 1) for kind in kinds]
    totals = sum_by(types, rows, len(kinds)).tolist()
    firsts = offsets_of([even_count(*pair) for pair in zip(totals, fitting, strict=True)])
    sent = runner.run(_route, loose.each, one_each(types.tolist()), kinds, firsts)
    edges, counts, new, lacking, conflicts = runner.run(
        _resolve, sent.each, one_each(groups_of(firsts)), kinds, fitting
    )
    if lacking:
        raise UnknownChangeError("rows have left that the previous run does not hold as they were")
    if conflicts:
        raise UnknownChangeError("an undirected pair recurs with other values")
    kept, of_rows, of_columns = runner.run(_as_chunk, edges.each)
    return Chunks(kept, (of_rows, of_columns), [size for some in counts for size in some]), new


def _added_up(rows: Loose) -> tuple[Loose, np.ndarray]:
    """Join equal rows of one part, and mark where each edge starts. The change's come first."""
    ties, order = rows.ties(), sort_order(rows.row, rows.column)
    pairs = rows.row.take(order), rows.column.take(order)
    break_ties(order, run_starts(*pairs), ties.take)
    edge_starts = run_starts(*pairs, ties.take(order))
    break_ties(order, edge_starts, lambda tied: rows.held.take(tied) + 1)
    starts = np.flatnonzero(edge_starts | run_starts(rows.held.take(order)))
    weights = np.diff(offsets_of(rows.weight.take(order))[np.append(starts, len(order))])
    return take(rows, order[starts])._replace(weight=weights), edge_starts[starts]


def _route(rows: Loose, edge_type: int, kinds: list[Kind], firsts: np.ndarray) -> Sent[Loose]:
    """Repeats travel as one row. Undirected ones meet even if they differ, which is a fault."""
    rows = _added_up(rows)[0]
    rows = take(rows, rows.weight != 0)
    others = (rows.carried or {}).get(TIME, 0) if kinds[edge_type].is_undirected else rows.ties()
    first, stop = firsts[edge_type : edge_type + 2]
    key = hashed(hashed(hashed(rows.row, 0) ^ rows.column, 0) ^ others, 0)
    return send(first + key % (stop - first), int(firsts[-1]), rows)


def _resolve(
    inbox: Received[Loose], edge_type: int, kinds: list[Kind], fitting: list[int]
) -> tuple[Split[Edges], Listed[list[tuple[int, int]]], Summed[int], Summed[int], Summed[int]]:
    """Also count the new edges, those that lack rows to lose, and the pairs in conflict."""
    rows = inbox.rows()
    rows, starts = _added_up(rows if len(rows.row) else rows._replace(carried=None))
    edge, is_change = np.cumsum(starts) - 1, rows.held < 0
    totals, conflicts = sum_by(edge, rows.weight, int(starts.sum())), 0
    if kinds[edge_type].is_undirected:
        last = np.flatnonzero(np.append(starts[1:], True)[: len(starts)])  # The stored one, if any.
        rows = take(rows, last[totals > 0])
        times = (rows.carried or {}).get(TIME, rows.row)
        order = sort_order(rows.row, rows.column, times)
        conflicts = int((~run_starts(rows.row[order], rows.column[order], times[order])).sum())
        rows = rows._replace(carried=(rows.carried or {}) | {REPEATS: totals[totals > 0]})
        copies = np.ones(len(rows.row), np.int64)
    else:
        sums = offsets_of(rows.weight)
        so_far = sums[1:] - sums[:-1][starts][edge]
        copies = np.where(is_change, rows.weight.clip(0), np.minimum(so_far.clip(0), rows.weight))
    ends, most = np.cumsum(copies), fitting[edge_type]
    spans = [range(int(copies.sum()))[n : n + most] for n in range(0, int(copies.sum()) or 1, most)]

    def chunks() -> Iterator[Edges]:
        for span in spans:
            some = take(rows, np.searchsorted(ends, np.arange(span.start, span.stop), "right"))
            yield Edges(some.row, some.column, some.carried if span else None, some.held)

    return (
        Split(Edges, chunks()),
        Listed([(edge_type, len(span)) for span in spans]),
        Summed(int(copies[rows.held < 0].sum())),
        Summed(int((totals < 0).sum())),
        Summed(conflicts),
    )


def _as_chunk(edges: Edges) -> tuple[Kept[Edges], Kept[Tally], Kept[Tally]]:
    (row_slots, row), (column_slots, column) = factorize(edges.row), factorize(edges.column)
    return tallied(edges._replace(row=row, column=column), Ends(row_slots, column_slots))
