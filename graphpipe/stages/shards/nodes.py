"""Write what each part knows of its owned vertices: ids, hubs, degrees and attributes.

Rows go to *ranges* of global ids, each of which fits a task and is put in order there. Then
they go on to their part's writer, which only appends.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.arrays.ops import sort_order
from graphpipe.blocks.exchange import Block, Listed, Received, Sent, send
from graphpipe.blocks.records import joined, regrouped, take
from graphpipe.format.arrays import NodePaths
from graphpipe.format.attributes import SPLIT, TRAIN, Attributes
from graphpipe.format.layout import part_name
from graphpipe.format.manifest import FileRecords
from graphpipe.stages.degrees.columns import added_up
from graphpipe.stages.shards.carrying import OldRows
from graphpipe.stages.shards.files import PartWriter
from graphpipe.stages.shards.numbering import Offsets
from graphpipe.storage.location import Location

GLOBAL_ID, IS_HUB = "global_id", "is_hub"


class NodeRows(NamedTuple):
    """Of one node type. Those with attributes travel apart from those with ids."""

    global_id: np.ndarray
    columns: dict[str, np.ndarray]
    id: pa.Array | None = None


class IdRanges(NamedTuple):
    rows: list[int]
    """By node type: how many a range holds."""
    first: np.ndarray
    """Of each node type, and last the number of ranges."""

    def send(self, node_type: int, rows: NodeRows) -> Sent[NodeRows]:
        to = self.first[node_type] + rows.global_id // self.rows[node_type]
        return send(to, int(self.first[-1]), rows)


@dataclass(frozen=True)
class NodeFiles:
    """The files of one node type, and the columns that fill them."""

    name: str
    id_type: str
    degrees: dict[str, list[str]]
    """The columns of the degree frame that add up to each degree file."""
    attributes: Attributes
    old: OldRows | None = None
    """For the vertices that no attributes are sent for."""

    def id_rows(self, table: pa.Table) -> NodeRows:
        columns = {IS_HUB: table[IS_HUB].to_numpy()}
        for file, terms in self.degrees.items():
            columns[file] = added_up(table, terms)
        kind = pa.int64() if self.id_type == "int64" else pa.large_string()
        ids = table["id"].cast(kind).combine_chunks()
        return NodeRows(table[GLOBAL_ID].to_numpy(), columns, ids)

    def send_attributes(
        self, number: int, id_ranges: IdRanges, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[Sent[NodeRows], None]]:
        for group in regrouped(batches, id_ranges.rows[number]):
            rows = [NodeRows(b[GLOBAL_ID].to_numpy(), self.attributes.to_numpy(b)) for b in group]
            yield id_ranges.send(number, joined(rows)), None


def send_in_order(inbox: Received[NodeRows], node_type: int, offsets: Offsets) -> Sent[NodeRows]:
    """There is a writer for each node type, then part."""
    rows = inbox.rows()
    rows = take(rows, sort_order(rows.global_id))
    by_part = np.searchsorted(rows.global_id, offsets.first[node_type])
    before, after = node_type * offsets.parts, (len(offsets.first) - 1 - node_type) * offsets.parts
    return Sent(np.pad(by_part, (before, after), "edge"), rows)


class NodeWriters(NamedTuple):
    folder: Location
    types: list[NodeFiles]
    owned: np.ndarray
    id_ranges: IdRanges

    def of(self, block: Block) -> tuple[NodeFiles, PartWriter, int]:
        number, part = divmod(block.number, self.owned.shape[1])
        writer = PartWriter(self.folder / part_name(part))
        return self.types[number], writer, int(self.owned[number, part])


def write_ids(
    block: Block, inbox: Received[NodeRows], writers: NodeWriters
) -> Listed[tuple[FileRecords, int]]:
    """Also count the hubs."""
    files, writer, count = writers.of(block)
    paths, first, found = NodePaths(files.name), 0, 0
    with contextlib.ExitStack() as stack:
        ids = stack.enter_context(writer.ids(paths.ids, pa.type_for_alias(files.id_type)))
        hubs = stack.enter_context(writer.array(paths.hubs))
        degrees = {f: stack.enter_context(writer.array(f, length=count)) for f in files.degrees}
        for rows in inbox.batches():
            ids(rows.id)
            hubs(hub_ids := first + np.flatnonzero(rows.columns[IS_HUB]))
            for file, append in degrees.items():
                append(rows.columns[file])
            first, found = first + len(rows.global_id), found + len(hub_ids)
        if first != count:
            raise RuntimeError(f"A part got {first} {files.name} vertices, not {count}")
    return Listed((writer.records, found))


def write_attributes(
    block: Block, inbox: Received[NodeRows], writers: NodeWriters
) -> Listed[tuple[FileRecords, int]]:
    """Also count the training vertices."""
    files, writer, count = writers.of(block)
    splits, training = files.attributes.splits, 0
    number, part = divmod(block.number, writers.owned.shape[1])
    pieces: Iterable[tuple[dict[str, np.ndarray], int]]
    pieces = ((rows.columns, len(rows.global_id)) for rows in inbox.batches())
    if files.old:
        new = ((rows.global_id, rows.columns) for rows in inbox.batches())
        pieces = files.old.around(new, part, files.attributes, writers.id_ranges.rows[number])
    with writer.attributes(NodePaths(files.name), files.attributes, count) as append:
        for columns, length in pieces:
            append(columns, length)
            if TRAIN in splits:
                training += int((columns[SPLIT] == splits.index(TRAIN)).sum())
    return Listed((writer.records, training))
