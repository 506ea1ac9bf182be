"""The step that gives each chunk of edges the handles of its ends."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Listed, Received, Split
from graphpipe.blocks.lookup import Asked
from graphpipe.blocks.packed import Edges
from graphpipe.blocks.records import Values, take
from graphpipe.format.attributes import Attributes
from graphpipe.storage.location import Location

Note = tuple[int, int]
"""The edge type and the rows of a chunk of edges."""


@dataclass(frozen=True)
class EdgePacker:
    """Stores one source's rows as each edge type that comes from it."""

    rows_are_sources: dict[int, bool]
    """By edge type."""
    undirected: bool
    attributes: Attributes

    def chunks(self, by_source: Edges) -> Iterator[tuple[Edges, Note]]:
        """Take edges whose rows are their sources."""
        batches = [by_source]
        if self.undirected:
            batches.append(
                take(by_source, np.flatnonzero(by_source.row != by_source.column)).turned
            )
        for edges in batches:
            for edge_type, as_given in self.rows_are_sources.items():
                yield edges if as_given else edges.turned, (edge_type, len(edges.row))


def pack_edges(
    packer: EdgePacker | None,
    file: Location | None,
    asked: tuple[Asked, Asked],
    handles: tuple[Received[Values], Received[Values]],
) -> tuple[Split[Edges], Listed[list[Note]]]:
    """Run on the id counts' chunks. Those of vertex tables have no packer."""
    made: list[tuple[Edges, Note]] = []
    if packer:
        carried = None
        if file and (columns := packer.attributes.columns):
            (rows,) = parquet.read(file, columns).combine_chunks().to_batches()
            carried = packer.attributes.to_numpy(rows)
        ends = asked[0].answered(handles[0]), asked[1].answered(handles[1])
        made += packer.chunks(Edges(*ends, carried))
    return Split(Edges, [edges for edges, _ in made]), Listed([note for _, note in made])
