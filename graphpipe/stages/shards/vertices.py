"""Take global ids back to the user's vertices, and have executors write their files."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from graphpipe.arrays.ops import groups_of, offsets_of
from graphpipe.blocks.exchange import HERE, Block, Blocks, Listed, Received, Sent, Summed, one_each
from graphpipe.blocks.packed import EDGE_BYTES, PackedGraph, Vertices, is_hub
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import scoped
from graphpipe.format.arrays import SIDES, EdgePaths
from graphpipe.format.manifest import FileRecords
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.partitioner.owners import Owners
from graphpipe.partitioner.state import Assignment
from graphpipe.settings.schema import Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame, Work
from graphpipe.stages.degrees.columns import degree_terms
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.degrees.slots import Bucket, Slotted, to_buckets
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.previous import EARLIER
from graphpipe.stages.shards import nodes
from graphpipe.stages.shards.nodes import GLOBAL_ID, IdRanges, NodeFiles, NodeRows, NodeWriters
from graphpipe.stages.shards.numbering import Numbering, Offsets
from graphpipe.storage.location import Location

_ADDRESS = "global_id long, part int, is_hub boolean"
_ID_BYTES = 128
"""Allowed for a vertex's id, beside its degrees or its attributes."""


@dataclass(frozen=True)
class WrittenNodes:
    placed: dict[str, Frame]
    """By node type: its degree frame, with `global_id`, `part` and `is_hub`."""
    files: list[FileRecords]
    hubs: np.ndarray
    training: np.ndarray
    """These three are by part."""


def id_ranges_for(work: Work, types: list[NodeFiles], offsets: Offsets) -> IdRanges:
    widths = [
        _ID_BYTES + max(8 * len(files.degrees), files.attributes.row_bytes) for files in types
    ]
    rows = [max(work.chunk_rows * 2 * EDGE_BYTES // width, 1) for width in widths]
    return IdRanges(rows, offsets_of(offsets.first[:, -1] // rows + 1))


class NodeWriter:
    """Adds what it writes to `files`, which are by part."""

    def __init__(
        self,
        runner: SparkRunner,
        types: list[NodeFiles],
        offsets: Offsets,
        folder: Location,
        files: list[FileRecords],
    ) -> None:
        self.id_ranges = id_ranges_for(runner.work, types, offsets)
        self._runner, self._offsets, self._files = runner, offsets, files
        self._writers = NodeWriters(folder, types, offsets.owned, self.id_ranges)

    def write(
        self,
        sent: Blocks[Received[NodeRows]],
        step: Callable[[Block, Received[NodeRows], NodeWriters], Listed[tuple[FileRecords, int]]],
    ) -> np.ndarray:
        """Return the step's count by part."""
        runner, parts, types = self._runner, self._offsets.parts, groups_of(self.id_ranges.first)
        ordered = runner.run(nodes.send_in_order, sent.each, one_each(types), self._offsets)
        runner.free(sent)
        written = runner.run(step, HERE, ordered.each, self._writers)
        runner.free(ordered)
        for number, (records, _) in enumerate(written):
            self._files[number % parts] |= records
        return np.reshape([count for _, count in written], (-1, parts)).sum(axis=0)

    def attributes(
        self, frames: Sequence[DataFrame | None], placed: Sequence[DataFrame]
    ) -> np.ndarray:
        """Both are by node type, and `placed` has the global ids. Count the training vertices."""
        joined, receivers = [], int(self.id_ranges.first[-1])
        for number, (frame, ids) in enumerate(zip(frames, placed, strict=True)):
            if frame is not None:
                rows = frame.join(ids.select("id", GLOBAL_ID).hint("shuffle_hash"), "id")
                send = self._writers.types[number].send_attributes
                step = functools.partial(send, number, self.id_ranges)
                joined.append(self._runner.ingest(rows, step, NodeRows, receivers)[0])
        if not joined:
            return np.zeros(self._offsets.parts, np.int64)
        return self.write(functools.reduce(operator.add, joined), nodes.write_attributes)


@scoped
def write_nodes(
    runner: SparkRunner,
    schema: Schema,
    degrees: Degrees,
    graph: PackedGraph,
    numbering: Numbering,
    attributes: Mapping[str, NodeAttributes],
    folder: Location,
) -> WrittenNodes:
    types = [_files(schema, degrees, name, attributes[name]) for name in schema.nodes]
    files: list[FileRecords] = [{} for _ in range(numbering.offsets.parts)]
    writer = NodeWriter(runner, types, numbering.offsets, folder, files)
    placed, buckets = degrees.extended(work := runner.work, "placed", _ADDRESS)
    vertices = graph.vertices.only("handle", "slot", "earlier")
    slotted = runner.run(_to_buckets, vertices, numbering.addresses.each, degrees.routes.buckets)
    sent = runner.run(_place, buckets, slotted.each, types, writer.id_ranges)
    hubs = writer.write(sent, nodes.write_ids)
    runner.retain()
    frames = [attributes[name].frame for name in schema.nodes]
    training = writer.attributes(frames, [work.read(placed[name]) for name in schema.nodes])
    return WrittenNodes(placed, files, hubs, training)


def _files(schema: Schema, degrees: Degrees, name: str, attributes: NodeAttributes) -> NodeFiles:
    sides = [(e, side) for e in schema.edge_types for side in SIDES if e.node_type(side) == name]
    terms = {EdgePaths(edge.name).degree(side): degree_terms(edge, side) for edge, side in sides}
    return NodeFiles(name, degrees.staged.id_types[name], terms, attributes.stored)


def _to_buckets(vertices: Vertices, addresses: Values, buckets: int) -> Sent[Slotted]:
    ids, parts = addresses.value & ID_MASK, (addresses.value >> ID_BITS).astype(np.int32)
    hubs = is_hub(vertices.handle)
    more = {} if vertices.earlier is None else {EARLIER: vertices.earlier}
    return to_buckets(vertices.slot, buckets, global_id=ids, part=parts, is_hub=hubs, **more)


def _place(
    bucket: Bucket,
    inbox: Received[Slotted],
    types: list[NodeFiles],
    id_ranges: IdRanges,
) -> Sent[NodeRows]:
    rows = types[bucket.node_type].id_rows(bucket.extend(inbox))
    return id_ranges.send(bucket.node_type, rows)


@scoped
def with_parts(
    runner: SparkRunner, degrees: Degrees, graph: PackedGraph, owners: Owners, parts: int
) -> tuple[dict[str, Frame], np.ndarray]:
    """Return each node type's degree frame with a `part`, and how many vertices each part owns."""
    frames, buckets = degrees.extended(runner.work, "placed", "part int")
    vertices, assignment = graph.vertices.only("slot"), owners.assignment.each
    slotted = runner.run(_parts_to_buckets, vertices, assignment, degrees.routes.buckets)
    return frames, runner.run(_add_parts, buckets, slotted.each, parts)


def _parts_to_buckets(vertices: Vertices, assignment: Assignment, buckets: int) -> Sent[Slotted]:
    return to_buckets(vertices.slot, buckets, part=assignment.part.astype(np.int32))


def _add_parts(bucket: Bucket, inbox: Received[Slotted], parts: int) -> Summed[np.ndarray]:
    return Summed(np.bincount(bucket.extend(inbox)["part"].to_numpy(), minlength=parts))
