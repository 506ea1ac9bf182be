"""The step that gives each chunk of edges the handles of its ends."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphpipe.blocks.exchange import Kept, Listed, Received, Split
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import Edges, Ends
from graphpipe.blocks.records import Values, take
from graphpipe.format.attributes import Attributes

Note = tuple[int, int]
"""The edge type and the rows of a chunk of edges."""


@dataclass(frozen=True)
class EdgePacker:
    """Stores one source's rows as each edge type that comes from it."""

    rows_are_sources: dict[int, bool]
    """By edge type."""
    undirected: bool
    attributes: Attributes

    def chunks(self, edges: Edges, ends: Ends) -> Iterator[tuple[Edges, Ends, int]]:
        """Take edges whose rows are their sources. Also yield each chunk's edge type."""
        batches = [(edges, ends)]
        if self.undirected:
            no_loops = np.flatnonzero(ends.row.take(edges.row) != ends.column.take(edges.column))
            batches.append((take(edges, no_loops).turned, ends.turned))
        for some, of_some in batches:
            for edge_type, as_given in self.rows_are_sources.items():
                yield (
                    (some, of_some, edge_type)
                    if as_given
                    else (some.turned, of_some.turned, edge_type)
                )


def ends_of(asked: tuple[Asked, Asked], answers: tuple[Received[Values], Received[Values]]) -> Ends:
    return Ends(*(answers[side].answers(asked[side].home).value for side in (0, 1)))


def keep_ends(
    asked: tuple[Asked, Asked], handles: tuple[Received[Values], Received[Values]]
) -> Kept[Ends]:
    """For a chunk that is packed already."""
    return Kept(ends_of(asked, handles))


def pack_edges(
    packer: EdgePacker | None,
    table: pa.Table | None,
    asked: tuple[Asked, Asked],
    handles: tuple[Received[Values], Received[Values]],
) -> tuple[Split[Edges], Split[Ends], Listed[list[Note]]]:
    """Run on the id counts' chunks. Those of vertex tables have no packer, bare ones no `table`."""
    made: list[tuple[Edges, Ends, int]] = []
    if packer:
        carried = None
        if table is not None:
            (rows,) = table.combine_chunks().to_batches()
            carried = packer.attributes.to_numpy(rows)
        made += packer.chunks(Edges(asked[0].code, asked[1].code, carried), ends_of(asked, handles))
    return (
        Split(Edges, [edges for edges, _, _ in made]),
        Split(Ends, [ends for _, ends, _ in made]),
        Listed([(edge_type, len(edges.row)) for edges, _, edge_type in made]),
    )
