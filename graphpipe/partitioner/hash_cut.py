"""The yardstick beside every run's figures: what a hash cut would cost."""

from typing import NamedTuple

import numpy as np

from graphpipe.arrays.ops import number_by_appearance, or_by
from graphpipe.blocks.exchange import Received, Sent, Summed, one_each, send
from graphpipe.blocks.packed import Chunk, PackedGraph, dense_id, hash_part, locate
from graphpipe.blocks.runner import Runner, scoped
from graphpipe.format.manifest import Costs

_WORD = 64


class _Mirrors(NamedTuple):
    key: np.ndarray
    """A vertex's position, an edge type, and which word of parts this is."""
    parts: np.ndarray
    """A bit for each part that would mirror it."""


@scoped
def hash_cut(runner: Runner, graph: PackedGraph, parts: int) -> Costs:
    """Count exactly what `--method hash --hub-degree off` would cost."""
    types, words = max(graph.chunk_types) + 1, -(-parts // _WORD)
    mirrors, cut = runner.run(
        _send_mirrors, graph.bare, one_each(graph.chunk_types), types, words, graph.blocks
    )
    return {"cut_edges": cut, "messages": runner.run(_count_mirrors, mirrors.each)}


def _send_mirrors(
    chunk: Chunk, edge_type: int, types: int, words: int, blocks: int
) -> tuple[Sent[_Mirrors], Summed[int]]:
    (rows, columns, *_), handles = chunk
    row_parts, column_parts = (hash_part(ends).astype(np.int16) for ends in handles)
    parts = row_parts.take(rows)
    cut, keys = parts != column_parts.take(columns), np.arange(len(column_parts))
    if words > 1:
        keys, columns = number_by_appearance(columns.astype(np.int64) * words + parts // _WORD)
    masks = or_by(columns, np.left_shift(cut, parts % _WORD, dtype=np.int64), len(keys))
    (ends, word), masks = np.divmod(keys[masks != 0], words), masks[masks != 0]
    home, position = locate(dense_id(handles.column.take(ends)), blocks)
    mirrors = _Mirrors((position * types + edge_type) * words + word, masks)
    return send(home, blocks, mirrors), Summed(int(np.count_nonzero(cut)))


def _count_mirrors(inbox: Received[_Mirrors]) -> Summed[int]:
    keys, codes = number_by_appearance((mirrors := inbox.rows()).key)
    masks = or_by(codes, mirrors.parts, len(keys))
    return Summed(int(np.count_nonzero(np.unpackbits(masks.view(np.uint8)))))
