"""Write all of a run's shards, and gather the figures of each part."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.runner import scoped
from graphpipe.format.attributes import TRAIN
from graphpipe.format.manifest import FileRecords
from graphpipe.format.ownership import clear_drafts, clear_shards
from graphpipe.partitioner.owners import Owners
from graphpipe.settings.schema import Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.encode import Encoded
from graphpipe.stages.shards.edges import Destination, write_edges
from graphpipe.stages.shards.numbering import number_vertices
from graphpipe.stages.shards.vertices import write_nodes
from graphpipe.storage.location import Location

_EDGE_ROWS = "row long, column long, part int"


@dataclass(frozen=True)
class Shards:
    offsets: np.ndarray
    """By node type, then part."""
    parts: dict[str, np.ndarray]
    """The columns of the table `parts`."""
    files: list[FileRecords]
    traffic: np.ndarray
    placed: dict[str, Frame]
    """By node type: its degree frame, with `global_id`, `part` and `is_hub`."""
    edge_rows: list[Frame]
    """By edge type, if asked for: the global ids of each `row` and `column`, and the `part`."""

    def loads(self, schema: Schema, quantity: str) -> np.ndarray:
        if quantity in ("vertices", "edges") or schema.counts_training(quantity):
            return self.parts[quantity]
        return np.diff(self.offsets[schema.node_types.index(quantity)])


@scoped
def write_shards(
    runner: SparkRunner,
    schema: Schema,
    degrees: Degrees,
    encoded: Encoded,
    owners: Owners,
    nodes: Mapping[str, NodeAttributes],
    folder: Location,
) -> Shards:
    work, graph, parts = runner.work, encoded.graph, schema.settings.parts
    clear_shards(folder)  # What a failed attempt left.
    listed = graph.edge_counts if schema.settings.edge_table else []
    work.size_shuffles(max(2 * sum(graph.vertex_counts), sum(listed)))
    edge_rows = [
        Frame(work.fresh(f"edge-rows/{n}"), rows, _EDGE_ROWS) for n, rows in enumerate(listed)
    ]
    folders = [frame.folder for frame in edge_rows]
    to = Destination(folder, schema.node_types, encoded.edge_attributes, folders)

    runner.report("numbering the vertices by part", 0)
    numbering = number_vertices(runner, graph, owners.assignment, parts)
    edges = write_edges(runner, graph, numbering, owners.links, to)
    runner.report("writing the vertices", 0.9)
    written = write_nodes(runner, schema, degrees, graph, numbering, nodes, to.folder)
    clear_drafts(folder)
    files = [records | more for records, more in zip(edges.files, written.files, strict=True)]
    sent, received = edges.counts.flows[:: 1 if schema.settings.direction == "in" else -1]
    columns = {
        "vertices": numbering.offsets.owned.sum(axis=0),
        "edges": edges.counts.edges.sum(axis=0),
        "hubs": written.hubs,
        TRAIN: written.training,
        "mirrors": edges.counts.mirrors.sum(axis=0),
        "cut_edges": edges.cut_edges,
        "messages": edges.counts.messages,
        "messages_sent": sent,
        "messages_received": received,
        "bytes": np.array([sum(file["size"] for file in part.values()) for part in files]),
    }
    offsets, traffic = numbering.offsets.first, edges.counts.traffic
    return Shards(offsets, columns, files, traffic, written.placed, edge_rows)
