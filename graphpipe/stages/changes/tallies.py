"""Count the degrees of the merged edges, and leave out the vertices that have none left."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import sum_by
from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import (
    HERE,
    Block,
    Blocks,
    Kept,
    Listed,
    Received,
    Sent,
    one_each,
    send,
)
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import Edges, Ends
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.attributes import TRAIN
from graphpipe.settings.schema import Schema
from graphpipe.stages.degrees.columns import LISTED, NEW, end_column
from graphpipe.stages.degrees.counts import SLOT, SLOT_BITS, IdRoutes, NodeType, Requests
from graphpipe.storage.location import Location


class Tally(NamedTuple):
    """The distinct vertices at one end of a chunk's edges."""

    slot: np.ndarray
    edges: np.ndarray
    new: np.ndarray


@dataclass(frozen=True)
class Chunks:
    edges: Blocks[Edges]
    tallies: tuple[Blocks[Tally], Blocks[Tally]]
    sizes: list[tuple[int, int]]
    """The edge type and the rows of each."""

    def __add__(self, other: "Chunks") -> "Chunks":
        tallies = self.tallies[0] + other.tallies[0], self.tallies[1] + other.tallies[1]
        return Chunks(self.edges + other.edges, tallies, self.sizes + other.sizes)


class _Counted(NamedTuple):
    position: np.ndarray
    term: np.ndarray
    """Which of its node type's counts the `edges` add to."""
    edges: np.ndarray
    new: np.ndarray


def tallied(edges: Edges, slots: Ends) -> tuple[Kept[Edges], Kept[Tally], Kept[Tally]]:
    """Take edges whose ends are positions among the `slots`, and keep just the slots in use."""
    assert edges.held is not None
    new, found = np.flatnonzero(edges.held < 0), []
    for codes, of_side in zip(edges[:2], slots, strict=True):
        counts = [np.bincount(some, minlength=len(of_side)) for some in (codes, codes[new])]
        if not (used := counts[0] > 0).all():
            codes = (np.cumsum(used, dtype=np.int32) - 1).take(codes)
        found.append((codes, Kept(Tally(of_side[used], counts[0][used], counts[1][used]))))
    (row, of_rows), (column, of_columns) = found
    return Kept(edges._replace(row=row, column=column)), of_rows, of_columns


@scoped
def recount(
    runner: Runner,
    schema: Schema,
    chunks: Chunks,
    routes: IdRoutes,
    named: list[Location],
    types: list[NodeType],
) -> IdRoutes:
    """Write the degree frames of the `types`, from the buckets' files of all `named` ids."""
    names: dict[str, list[str]] = {name: [] for name in schema.nodes}
    terms: list[tuple[int | None, int | None]] = [(None, None)] * len(schema.edge_types)
    for number, edge in enumerate(schema.edge_types[: len(schema.sources)]):
        src = len(names[edge.src])
        names[edge.src].append(end_column(number, "src"))
        dst = len(names[edge.dst])
        names[edge.dst].append(end_column(number, "dst"))
        # An undirected degree is the sum of both, and each edge is here in both directions.
        by_end = src, None if edge.undirected else dst
        terms[number] = by_end if schema.settings.direction == "out" else by_end[::-1]
    tallies, chosen = (
        (chunks.tallies[0].each, chunks.tallies[1].each),
        [terms[t] for t, _ in chunks.sizes],
    )
    first, second, row_homes, column_homes = runner.run(
        _send, tallies, one_each(chosen), routes.buckets
    )
    of_buckets = [([*names.values()][t], types[t].folder) for t in routes.bucket_types]
    from_first, from_second, found = runner.run(
        _count, HERE, parquet.tables_in(named), one_each(of_buckets), (first.each, second.each)
    )
    vertices = sum_by(np.array(routes.bucket_types), np.array(found), len(types)).tolist()
    asked, requests = (row_homes, column_homes), (from_first, from_second)
    return IdRoutes([], [], asked, requests, routes.bucket_types, vertices)


def _send(
    tallies: tuple[Tally, Tally], terms: tuple[int | None, int | None], buckets: int
) -> tuple[Sent[_Counted], Sent[_Counted], Kept[Asked], Kept[Asked]]:
    sent, asked = [], []
    for (slot, edges, new), term in zip(tallies, terms, strict=True):
        home, position = np.divmod(slot, 2**SLOT_BITS)
        rows = _Counted(
            position, np.full(len(slot), term or 0, np.int16), edges * (term is not None), new
        )
        sent.append(send(home, buckets, rows))
        asked.append(Kept(Asked(home, np.zeros(0, np.int32))))
    return sent[0], sent[1], asked[0], asked[1]


def _count(
    block: Block,
    named: pa.Table,
    bucket: tuple[list[str], Location],
    inboxes: tuple[Received[_Counted], Received[_Counted]],
) -> tuple[Kept[Requests], Kept[Requests], Listed[int]]:
    (names, folder), sides = bucket, [inbox.rows() for inbox in inboxes]
    position, term, edges, new = map(np.concatenate, zip(*sides, strict=True))
    counts = sum_by(position * len(names) + term, edges, len(named) * len(names))
    columns = dict(zip(names, counts.reshape(len(named), len(names)).T, strict=True))
    columns |= {n: named[n].to_numpy() for n in (LISTED, TRAIN) if n in named.column_names}
    stays = np.any([*columns.values()], axis=0)
    places = np.cumsum(stays, dtype=np.int32) - 1
    columns[NEW] = sum_by(position, new, len(named))
    columns[SLOT] = places.astype(np.int64) + (block.number << SLOT_BITS)
    table = pa.table({"id": named["id"], **columns}).filter(stays)
    parquet.write(folder / f"{block.number}.parquet", table)
    first, second = (
        Kept(Requests(places.take(rows.position), inbox.bounds))
        for rows, inbox in zip(sides, inboxes, strict=True)
    )
    return first, second, Listed(len(table))
