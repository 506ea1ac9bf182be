"""Write all of a run's shards, and gather the figures of each part."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphpipe.attributes import TRAIN
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.owners import Owners
from graphpipe.schema import Schema
from graphpipe.shards.edges import Destination, write_edges
from graphpipe.shards.layout import FileRecords
from graphpipe.shards.numbering import number_vertices
from graphpipe.shards.vertices import keep_placed, write_nodes
from graphpipe.sources.nodes import NodeAttributes
from graphpipe.spark.work import Work


@dataclass(frozen=True)
class Shards:
    offsets: np.ndarray
    """By node type, then part."""
    parts: dict[str, np.ndarray]
    """The columns of `tables/parts`."""
    files: list[FileRecords]
    traffic: np.ndarray

    def loads(self, schema: Schema, quantity: str) -> np.ndarray:
        if quantity in ("vertices", "edges") or schema.counts_training(quantity):
            return self.parts[quantity]
        return np.diff(self.offsets[schema.node_types.index(quantity)])


def write_shards(
    work: Work,
    runner: Runner,
    schema: Schema,
    graph: PackedGraph,
    owners: Owners,
    parts: int,
    nodes: Mapping[str, NodeAttributes],
    to: Destination,
) -> Shards:
    numbering = number_vertices(runner, graph, owners.assignment, parts)
    edges = write_edges(runner, graph, numbering, owners.links, to)
    keep_placed(work, runner, schema, graph, numbering)
    numbering.addresses.drop()
    files, hubs, train = edges.files, np.zeros(parts, np.int64), np.zeros(parts, np.int64)
    for name, owned in zip(schema.nodes, numbering.owned, strict=True):
        written = write_nodes(work, runner, schema, name, owned, nodes[name], to.folder)
        for part, (records, counts) in enumerate(written):
            files[part] |= records
            hubs[part] += counts[0]
            train[part] += counts[1]
    columns = {
        "vertices": numbering.owned.sum(axis=0),
        "edges": edges.tally.edges.sum(axis=0),
        "hubs": hubs,
        TRAIN: train,
        "mirrors": edges.tally.mirrors.sum(axis=0),
        "cut_edges": edges.cut_edges,
        "messages": edges.tally.messages,
        "bytes": np.array([sum(file["size"] for file in part.values()) for part in files]),
    }
    return Shards(numbering.offsets, columns, files, edges.tally.traffic)
