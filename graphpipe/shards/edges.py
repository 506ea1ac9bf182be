"""Write every part's CSR files and mirrors. A task holds one letter at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphpipe.attributes import Attributes
from graphpipe.blocks import parquet
from graphpipe.blocks.arrays import Arrays
from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.runners import Runner
from graphpipe.limits import ID_MASK
from graphpipe.shards.files import PartWriter, index_dtype
from graphpipe.shards.layout import FileRecords, part_name
from graphpipe.shards.numbering import Numbering
from graphpipe.shards.pieces import PartMail, Pieces, Tally, sort_pieces
from graphpipe.shards.routing import PART_SHIFT, route_edges
from graphpipe.storage import Location

_ROW_WINDOW = 1_000_000


@dataclass(frozen=True)
class Destination:
    folder: Location
    node_types: list[str]
    edge_types: dict[str, Attributes]
    edge_rows: Location | None = None
    """Where to list each edge's `row`, `column` and `part` as Parquet, by edge type number."""


@dataclass(frozen=True)
class WrittenEdges:
    files: list[FileRecords]
    tally: Tally
    cut_edges: np.ndarray


def write_edges(
    runner: Runner, graph: PackedGraph, numbering: Numbering, links: Dataset | None, to: Destination
) -> WrittenEdges:
    routed = route_edges(runner, graph, numbering, links)
    mail, tally, pieces = sort_pieces(runner, graph, numbering, routed)
    if to.edge_rows:
        runner.run(_list_edges, len(routed.pieces), pieces, to.edge_rows)
    pieces.sorted.drop()
    files = runner.run(_write_part, numbering.parts, graph, numbering, mail, tally, to)
    mail.drop()
    return WrittenEdges(files, tally, routed.cut_edges)


def _list_edges(piece: int, pieces: Pieces, folder: Location) -> None:
    edge_type, number = pieces.routed.pieces[piece]
    edges = pieces.sorted.load(piece)
    rows = np.repeat(edges["row"], edges["edges"])
    parts = (rows >> PART_SHIFT).astype(np.int32)
    table = pa.table({"row": rows & ID_MASK, "column": edges["column"] & ID_MASK, "part": parts})
    parquet.write(folder / f"{edge_type}/{number}.parquet", table)


def _write_part(
    part: int,
    graph: PackedGraph,
    numbering: Numbering,
    mail: PartMail,
    tally: Tally,
    to: Destination,
) -> FileRecords:
    writer = PartWriter(to.folder / part_name(part))
    owned, mirrors = numbering.owned[:, part], tally.mirrors[:, part]
    for number, name in enumerate(to.node_types):
        with writer.array(f"nodes/{name}/mirrors.npy", length=mirrors[number]) as append:
            for letter in mail.mirrors.letters(part):
                append(letter["id"][letter["type"] == number])
    for number, (name, attributes) in enumerate(to.edge_types.items()):
        row_type, column_type = graph.edge_ends[number]
        with (
            writer.array(f"edges/{name}/indptr.npy") as indptr,
            writer.array(f"edges/{name}/hub_rows.npy") as hub_rows,
        ):
            _write_rows(mail.rows[number].letters(part), owned[row_type], indptr, hub_rows)
        with writer.array(f"edges/{name}/hub_pieces.npy", row_shape=(3,)) as append:
            for letter in mail.hub_pieces.letters(part):
                append(letter["piece"][letter["type"] == number])
        dtype = index_dtype(owned[column_type] + mirrors[column_type])
        count = tally.edges[number, part]
        with (
            writer.array(f"edges/{name}/indices.npy", dtype, count) as indices,
            writer.attributes(f"edges/{name}", attributes, count) as append_attributes,
        ):
            for letter in mail.entries[number].letters(part):
                indices(letter["column"])
                append_attributes(letter, len(letter["column"]))
    return writer.records


def _write_rows(
    letters: Iterable[Arrays],
    owned: int,
    indptr: Callable[[np.ndarray], None],
    hub_rows: Callable[[np.ndarray], None],
) -> None:
    """Write where each row starts: every owned row, empty or not, then the hub rows."""
    written = edges = 0

    def write_owned(stop: int, rows: np.ndarray, starts: np.ndarray) -> int:
        for first in range(written, stop, _ROW_WINDOW):
            window = np.arange(first, min(first + _ROW_WINDOW, stop))
            indptr(starts[np.searchsorted(rows, window)])
        return max(written, stop)

    for rows, starts, edges in _row_starts(letters):  # noqa: B007
        if len(rows):
            written = write_owned(min(int(rows[-1]) + 1, owned), rows, starts)
            indptr(starts[rows >= owned])
            hub_rows(rows[rows >= owned])
    write_owned(owned, np.array([owned]), np.array([edges]))
    indptr(np.array([edges]))


def _row_starts(letters: Iterable[Arrays]) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield the rows that begin in each letter, their first positions, and the edges so far."""
    last, edges = -1, 0
    for letter in letters:
        if len(rows := letter["row"]):
            ends = edges + np.cumsum(letter["edges"])
            edges = int(ends[-1])
            yield rows[rows > last], (ends - letter["edges"])[rows > last], edges
            last = rows[-1]
