"""The yardstick beside every run's figures: what a hash cut would cost."""

from graphpipe.arrays.ops import distinct
from graphpipe.blocks.exchange import Received, Sent, Summed, one_each, send
from graphpipe.blocks.packed import Edges, PackedGraph, dense_id, hash_part
from graphpipe.blocks.records import Values
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.manifest import Costs
from graphpipe.limits import PART_BITS, TYPE_BITS


@scoped
def hash_cut(runner: Runner, graph: PackedGraph) -> Costs:
    """Count exactly what `--method hash --hub-degree off` would cost."""
    mirrors, cut = runner.run(
        _send_mirrors, graph.edges.each, one_each(graph.chunk_types), graph.blocks
    )
    return {"cut_edges": cut, "messages": runner.run(_count_mirrors, mirrors.each)}


def _send_mirrors(edges: Edges, edge_type: int, blocks: int) -> tuple[Sent[Values], Summed[int]]:
    parts = hash_part(edges.row)
    cut = parts != hash_part(edges.column)
    keys = distinct((dense_id(edges.column) << PART_BITS | parts)[cut])
    home = (keys >> PART_BITS) % blocks
    return send(home, blocks, Values(keys << TYPE_BITS | edge_type)), Summed(int(cut.sum()))


def _count_mirrors(mirrors: Received[Values]) -> Summed[int]:
    return Summed(len(distinct(mirrors.rows().value)))
