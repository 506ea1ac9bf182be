"""Sort each piece, number the mirrors, and mail every part what its files hold, in order."""

import math
from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.arrays import (
    distinct,
    factorize,
    offsets_of,
    runs,
    sort_order,
    sum_by,
    take,
)
from graphpipe.blocks.datasets import Dataset, drop
from graphpipe.blocks.packed import PackedGraph
from graphpipe.blocks.ranges import Ranges, Ranking, Sampling, into_ranges, rank
from graphpipe.blocks.runners import Runner
from graphpipe.limits import ID_BITS, ID_MASK, PART_BITS, PART_MASK, TYPE_BITS, TYPE_MASK
from graphpipe.metrics import traffic_group
from graphpipe.shards.files import index_dtype
from graphpipe.shards.numbering import Numbering
from graphpipe.shards.routing import MIRROR, PART_SHIFT, Routed

_RANGES_PER_BLOCK = 4


@dataclass(frozen=True)
class PartMail:
    """Mail addressed to parts. Reading it writer by writer gives each file's order."""

    rows: list[Dataset]
    """Per edge type: the local id of a `row` and its `edges`. A row can span letters."""
    entries: list[Dataset]
    """Per edge type: the local id of each edge's `column`, and what travels with the edge."""
    mirrors: Dataset
    """The node `type` and global `id` of each mirror."""
    hub_pieces: Dataset
    """The edge `type`, and a `piece` of the owner's directory."""

    def drop(self) -> None:
        drop(*self.rows, *self.entries, self.mirrors, self.hub_pieces)


@dataclass(frozen=True)
class Pieces:
    graph: PackedGraph
    numbering: Numbering
    routed: Routed
    sorted: Dataset
    """Per piece: the distinct `row` keys with their `edges`, and each edge's `column` key."""
    wanted: Dataset
    """Per piece: the `key` of each mirror, and the `role` (edge type and side) that it has."""
    codes: Dataset
    """Per piece: for each edge whose column is a mirror, where that stands in `wanted`."""


@dataclass(frozen=True)
class Tally:
    edges: np.ndarray
    """By edge type, then part."""
    mirrors: np.ndarray
    """By node type, then part."""
    messages: np.ndarray
    """By the part that holds the mirror."""
    traffic: np.ndarray
    """Messages by the group of that part, then by the group of the owner."""


def sort_pieces(
    runner: Runner, graph: PackedGraph, numbering: Numbering, routed: Routed
) -> tuple[PartMail, Tally, Pieces]:
    count = len(routed.pieces)
    pieces = Pieces(graph, numbering, routed, *(runner.dataset(count) for _ in range(3)))
    splits = runner.dataset(count)
    wanted, split = runner.total(_sort, count, pieces, splits)
    drop(*routed.mail)

    def sampling(rows: int) -> Sampling:
        return Sampling(int(rows), int(rows) * _RANGES_PER_BLOCK // graph.block_size + 1)

    mirror_ranges = into_ranges(runner, pieces.wanted, sampling(wanted))
    split_ranges = into_ranges(runner, splits, sampling(split))
    types = np.arange(len(graph.vertex_counts))[:, None]
    marks = _mirror_key(np.arange(numbering.parts), types, 0)
    ranking = rank(runner, mirror_ranges, np.stack([marks, marks + MIRROR]))
    mail = PartMail(
        [runner.dataset(_pieces_of(routed, t)) for t in range(len(routed.mail))],
        [runner.dataset(_pieces_of(routed, t)) for t in range(len(routed.mail))],
        runner.dataset(mirror_ranges.count),
        runner.dataset(split_ranges.count),
    )
    counts = runner.total(_mail_mirrors, mirror_ranges.count, mirror_ranges, numbering, mail)
    messages, cells = np.split(counts, [numbering.parts])
    traffic = cells.reshape(math.isqrt(len(cells)), -1)
    runner.run(_mail_hub_pieces, split_ranges.count, split_ranges, graph, numbering, mail)
    edges = runner.total(_mail_edges, count, pieces, ranking, mail)
    ranking.drop()
    drop(splits, split_ranges.mail, pieces.wanted, pieces.codes)
    return mail, Tally(edges, ranking.below[1] - ranking.below[0], messages, traffic), pieces


def _pieces_of(routed: Routed, edge_type: int) -> int:
    return sum(t == edge_type for t, _ in routed.pieces)


def _mirror_key(parts: np.ndarray, types: np.ndarray | int, ids: np.ndarray | int) -> np.ndarray:
    return (parts << TYPE_BITS | types) << ID_BITS | ids


def _sort(piece: int, pieces: Pieces, splits: Dataset) -> np.ndarray:
    edge_type, number = pieces.routed.pieces[piece]
    row_type, column_type = pieces.graph.edge_ends[edge_type]
    edges = pieces.routed.mail[edge_type].receive(number)
    keys = [k for e in (edges["row"], edges["column"]) for k in (e >> ID_BITS, e & ID_MASK)]
    ties = [edges.pop("order")] if "order" in edges else []
    edges = take(edges, sort_order(*keys, *ties))
    del keys
    parts, columns = edges["row"] >> PART_SHIFT, edges["column"]
    rows, lengths = runs(edges.pop("row"))
    far, split = columns >= MIRROR, rows & MIRROR > 0
    far_keys, codes = factorize(_mirror_key(parts[far], column_type, columns[far] & ID_MASK))
    split_parts, split_ids = rows[split] >> PART_SHIFT, rows[split] & ID_MASK
    pieces.sorted.save(piece, row=rows, edges=lengths, **edges)
    wanted = np.concatenate([far_keys, _mirror_key(split_parts, row_type, split_ids)])
    roles = 2 * edge_type + (np.arange(len(wanted)) >= len(far_keys))
    pieces.wanted.save(piece, key=wanted, role=roles.astype(np.uint8))
    pieces.codes.save(piece, code=codes)
    key = (edge_type << ID_BITS | split_ids) << PART_BITS | split_parts
    splits.save(piece, key=key, edges=lengths[split])
    return np.array([len(wanted), len(split_ids)])


def _mail_mirrors(number: int, ranges: Ranges, numbering: Numbering, mail: PartMail) -> np.ndarray:
    """Also count messages, one for each role that a mirror has: by part, then as traffic."""
    inbox = ranges.mail.receive(number)
    keys, codes = factorize(inbox["key"])
    parts, types = keys >> (ID_BITS + TYPE_BITS), keys >> ID_BITS & TYPE_MASK
    mail.mirrors.send(number, parts, numbering.parts, type=types.astype(np.int8), id=keys & ID_MASK)
    roles = distinct(codes.astype(np.int64) << 8 | inbox["role"])
    holders, owners = parts[roles >> 8], numbering.locate(types, keys & ID_MASK)[0][roles >> 8]
    group = traffic_group(numbering.parts)
    size = -(-numbering.parts // group)
    cells = np.bincount(holders // group * size + owners // group, minlength=size**2)
    return np.concatenate([np.bincount(holders, minlength=numbering.parts), cells])


def _mail_hub_pieces(
    number: int, ranges: Ranges, graph: PackedGraph, numbering: Numbering, mail: PartMail
) -> None:
    inbox = ranges.mail.receive(number)
    keys, codes = factorize(inbox["key"])
    types, ids = keys >> (ID_BITS + PART_BITS), keys >> PART_BITS & ID_MASK
    row_types = np.array([row_type for row_type, _ in graph.edge_ends])[types]
    owners, local = numbering.locate(row_types, ids)
    piece = np.column_stack([local, keys & PART_MASK, sum_by(codes, inbox["edges"], len(keys))])
    mail.hub_pieces.send(number, owners, numbering.parts, type=types.astype(np.int8), piece=piece)


def _mail_edges(piece: int, pieces: Pieces, ranking: Ranking, mail: PartMail) -> np.ndarray:
    edge_type, number = pieces.routed.pieces[piece]
    row_type, column_type = pieces.graph.edge_ends[edge_type]
    offsets, owned = pieces.numbering.offsets, pieces.numbering.owned
    edges, wanted = pieces.sorted.load(piece), pieces.wanted.load(piece)
    rows, lengths = edges.pop("row"), edges.pop("edges")
    parts = rows >> PART_SHIFT

    slots = wanted["key"] >> ID_BITS & TYPE_MASK, wanted["key"] >> (ID_BITS + TYPE_BITS)
    mirror_ids = ranking.ranks(piece, wanted["key"]) - ranking.below[0][slots] + owned[slots]
    local_rows = (rows & ID_MASK) - offsets[row_type, parts]
    local_rows[rows & MIRROR > 0] = mirror_ids[wanted["role"] % 2 == 1]
    local = edges["column"] - np.repeat(offsets[column_type, parts], lengths)
    local[edges["column"] >= MIRROR] = mirror_ids[pieces.codes.load(piece)["code"]]
    edges["column"] = local.astype(index_dtype(int(local.max(initial=0)) + 1))

    bounds = np.searchsorted(parts, np.arange(pieces.numbering.parts + 1))
    mail.rows[edge_type].send_grouped(number, bounds, row=local_rows, edges=lengths)
    bounds = offsets_of(lengths)[bounds]
    mail.entries[edge_type].send_grouped(number, bounds, **edges)
    stored = np.zeros((len(mail.rows), pieces.numbering.parts), np.int64)
    stored[edge_type] = np.diff(bounds)
    return stored
