"""Take global ids back to the user's vertices, and have executors write their files."""

import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks.exchange import HERE, Block, Blocks, Listed, Received, Sent, one_each
from graphpipe.blocks.packed import EDGE_BYTES, PackedGraph, Vertices, is_hub
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.encoding.nodes import NodeAttributes
from graphpipe.format.layout import SIDES, EdgePaths
from graphpipe.format.manifest import FileRecords
from graphpipe.limits import ID_BITS, ID_MASK
from graphpipe.settings.schema import Schema
from graphpipe.shards import nodes
from graphpipe.shards.nodes import GLOBAL_ID, NodeFiles, NodeRows, Stretches, Writers
from graphpipe.shards.numbering import Numbering, Offsets
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame, Work
from graphpipe.stats.columns import degree_terms
from graphpipe.stats.degrees import Degrees
from graphpipe.stats.slots import Bucket, Slotted, to_buckets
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


@scoped
def write_nodes(
    runner: SparkRunner,
    work: Work,
    schema: Schema,
    degrees: Degrees,
    graph: PackedGraph,
    numbering: Numbering,
    attributes: Mapping[str, NodeAttributes],
    folder: Location,
) -> WrittenNodes:
    offsets = numbering.offsets
    types = [_files(schema, degrees, name, attributes[name]) for name in schema.nodes]
    widths = [_ID_BYTES + max(8 * len(own.degrees), own.attributes.row_bytes) for own in types]
    rows = [max(work.chunk_rows * 2 * EDGE_BYTES // width, 1) for width in widths]
    counts = [count // own + 1 for count, own in zip(graph.vertex_counts, rows, strict=True)]
    stretches, writers = Stretches(rows, offsets_of(counts)), Writers(folder, types, offsets.owned)

    placed, buckets = degrees.extended(work, "placed", _ADDRESS)
    vertices = graph.vertices.only("handle", "slot")
    slotted = runner.run(_to_buckets, vertices, numbering.addresses.each, len(buckets))
    sent = runner.run(_place, HERE, one_each(buckets), slotted.each, types, stretches)
    files: list[FileRecords] = [{} for _ in range(offsets.parts)]
    write = functools.partial(_write, runner, stretches, offsets, writers, files)
    hubs, training, joined = write(sent, nodes.write_ids), np.zeros(offsets.parts, np.int64), []
    runner.retain()
    for number, name in enumerate(schema.nodes):
        if (frame := attributes[name].frame) is not None:
            ids = work.read(placed[name]).select("id", GLOBAL_ID).hint("shuffle_hash")
            step = functools.partial(types[number].send_attributes, number, stretches)
            joined.append(runner.ingest(frame.join(ids, "id"), step, NodeRows, sum(counts))[0])
    if joined:
        training = write(functools.reduce(operator.add, joined), nodes.write_attributes)
    return WrittenNodes(placed, files, hubs, training)


def _files(schema: Schema, degrees: Degrees, name: str, attributes: NodeAttributes) -> NodeFiles:
    sides = [(e, side) for e in schema.edge_types for side in SIDES if e.node_type(side) == name]
    terms = {EdgePaths(edge.name).degree(side): degree_terms(edge, side) for edge, side in sides}
    return NodeFiles(name, degrees.staged.id_types[name], terms, attributes.stored)


def _to_buckets(vertices: Vertices, addresses: Values, buckets: int) -> Sent[Slotted]:
    assert vertices.slot is not None
    ids, parts = addresses.value & ID_MASK, (addresses.value >> ID_BITS).astype(np.int32)
    hubs = is_hub(vertices.handle)
    return to_buckets(vertices.slot, buckets, global_id=ids, part=parts, is_hub=hubs)


def _place(
    block: Block,
    bucket: Bucket,
    inbox: Received[Slotted],
    types: list[NodeFiles],
    stretches: Stretches,
) -> Sent[NodeRows]:
    rows = types[bucket.node_type].id_rows(bucket.extend(block, inbox))
    return stretches.send(bucket.node_type, rows)


def _write(
    runner: Runner,
    stretches: Stretches,
    offsets: Offsets,
    writers: Writers,
    files: list[FileRecords],
    sent: Blocks[Received[NodeRows]],
    step: Callable[[Block, Received[NodeRows], Writers], Listed[tuple[FileRecords, int]]],
) -> np.ndarray:
    """Add what was written to `files`, and return the step's count by part."""
    ordered = runner.run(nodes.send_in_order, sent.each, one_each(stretches.types), offsets)
    runner.free(sent)
    written = runner.run(step, HERE, ordered.each, writers)
    for number, (records, _) in enumerate(written):
        files[number % offsets.parts] |= records
    return np.reshape([count for _, count in written], (-1, offsets.parts)).sum(axis=0)
