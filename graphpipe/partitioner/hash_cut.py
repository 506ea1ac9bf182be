"""The yardstick beside every run's figures: what a hash cut would cost."""

from graphpipe.blocks.arrays import distinct
from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.packed import PackedGraph, dense_id, hash_part
from graphpipe.blocks.runners import Runner
from graphpipe.limits import PART_BITS, TYPE_BITS


def hash_cut(runner: Runner, graph: PackedGraph) -> dict[str, int]:
    """Count exactly what `--method hash --hub-degree off` would cost."""
    mirrors = runner.dataset(graph.chunks)
    cut = runner.total(_send_mirrors, graph.chunks, graph, mirrors)
    messages = runner.total(_count_mirrors, graph.blocks, mirrors)
    mirrors.drop()
    return {"cut_edges": cut, "messages": messages}


def _send_mirrors(chunk: int, graph: PackedGraph, mirrors: Dataset) -> int:
    edges = graph.edges.load(chunk)
    parts = hash_part(edges["row"])
    cut = parts != hash_part(edges["column"])
    keys = distinct((dense_id(edges["column"]) << PART_BITS | parts)[cut])
    home = (keys >> PART_BITS) % graph.blocks
    mirrors.send(chunk, home, graph.blocks, key=keys << TYPE_BITS | graph.chunk_types[chunk])
    return int(cut.sum())


def _count_mirrors(number: int, mirrors: Dataset) -> int:
    return len(distinct(mirrors.receive(number)["key"]))
