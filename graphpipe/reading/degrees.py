"""Add up degrees across ranks."""

import itertools
import logging
import socket
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths
from graphpipe.reading.arrays import saturated, tensor
from graphpipe.reading.visibility import Visibility
from graphpipe.reading.world import Holding, World

_SLICE = 2**23
_PLAIN = None
_log = logging.getLogger("graphpipe")

Piece = tuple[int, int, Callable[[slice], torch.Tensor]]
"""The first global id, the length, and a function that reads a range of the degrees."""


def all_reduce_degrees(
    indptr: torch.Tensor | Mapping[Any, torch.Tensor | None] | None,
    *,
    part: int | None = None,
    part_is_host: bool = False,
    dtype: torch.dtype | None = None,
    group: Any = None,
) -> Any:
    """Return whole-graph degrees from each rank's CSR row pointers, indexed by global id.

    Give one tensor, or a dict by edge type, and get the same back. All ranks must call it.
    Ranks that name the same `part` count once; with `part_is_host` the host's name is the part.
    Degrees are int64, or saturate at a narrower `dtype`.
    """
    world = World(group, required=True)
    given = indptr if isinstance(indptr, Mapping) else {_PLAIN: indptr}
    held = {key: pointers for key, pointers in given.items() if pointers is not None}
    world.together(lambda: _check(held, part, part_is_host, dtype))
    name = socket.gethostname() if part_is_host else int(part or 0)
    lengths = {key: max(len(pointers) - 1, 0) for key, pointers in held.items()}
    claims = world.gather((name, lengths, [] if indptr is None else list(given)))
    keys = sorted({key for _, _, named in claims for key in named}, key=repr) or list(given)
    if _PLAIN in keys and len(keys) > 1:
        raise InputError("Some ranks gave one tensor and others a dict. Give the same on all.")

    device = next((pointers.device for pointers in held.values()), torch.device("cpu"))
    result = {}
    for key in keys:
        if key not in held:
            what = "topology" if key is _PLAIN else f"topology for {key}"
            warnings.warn(f"Rank {world.rank} has no {what}; it counts as empty.", stacklevel=2)
        sizes = [claim[1].get(key, -1) for claim in claims]
        sharers = [rank for rank, claim in enumerate(claims) if claim[0] == name]
        speaks = key in held and world.rank == max(sharers, key=sizes.__getitem__)
        pieces = [(0, lengths[key], _row_lengths(held[key]))] if speaks else []
        result[key] = _reduce(world, key, max(0, *sizes), pieces, dtype).to(device)
    return result.get(_PLAIN, result)


def _check(
    held: dict[Any, torch.Tensor], part: int | None, part_is_host: bool, dtype: torch.dtype | None
) -> None:
    if (part is None) != part_is_host:
        raise InputError("Say which part this rank holds: pass either part= or part_is_host=True.")
    saturated(torch.zeros(0, dtype=torch.int64), dtype)
    for pointers in held.values():
        if (
            pointers.ndim != 1
            or pointers.is_floating_point()
            or (pointers[1:] < pointers[:-1]).any()
        ):
            raise InputError("Row pointers must be a vector of integers that never falls.")


def _row_lengths(pointers: torch.Tensor) -> Callable[[slice], torch.Tensor]:
    return lambda rows: pointers[rows.start : rows.stop + 1].long().diff()


def all_reduce_run_degrees(
    holding: Holding, visible: Visibility, side: str, by: str, dtype: torch.dtype | None
) -> Any:
    world, types = holding.world, holding.types
    here = [files for files in holding.files if holding.holders[files.number] == world.rank]
    groups = types.degree_groups(side, by)

    def pieces(node_type: str, names: list[str]) -> list[Piece]:
        found: list[Piece] = []
        for files, name in itertools.product(here, names):
            stored = tensor(files.map(EdgePaths(name).degree(side)))
            found.append((files.first(node_type), len(stored), stored.__getitem__))
        held = [visible.held_ends(files, name, side) for files in here for name in names]
        if sum(map(len, held)):
            found.append((0, types.nodes[node_type]["count"], _taking_off(np.concatenate(held))))
        return found

    read = world.together(lambda: {key: pieces(*of) for key, of in groups.items()})
    result = {
        key: _reduce(world, key, types.nodes[node_type]["count"], read[key], dtype)
        for key, (node_type, _) in groups.items()
    }
    return next(iter(result.values())) if types.is_plain else result


def _taking_off(ends: np.ndarray) -> Callable[[slice], torch.Tensor]:
    ends.sort()

    def read(rows: slice) -> torch.Tensor:
        within = ends[slice(*np.searchsorted(ends, [rows.start, rows.stop]))]
        return tensor(-np.bincount(within - rows.start, minlength=rows.stop - rows.start))

    return read


def _reduce(
    world: World, key: Any, length: int, pieces: list[Piece], dtype: torch.dtype | None
) -> torch.Tensor:
    """Sum in int64, a slice at a time, and only then narrow."""
    result = torch.empty(length, dtype=dtype or torch.int64)
    for start in range(0, length, _SLICE):
        stop = min(start + _SLICE, length)
        total = torch.zeros(stop - start, dtype=torch.int64, device=world.device)
        for first, count, read in pieces:
            low, high = max(start, first), min(stop, first + count)
            if low < high:
                degrees = read(slice(low - first, high - first))
                total[low - start : high - start] += degrees.to(world.device)
        dist.all_reduce(total, group=world.group)
        result[start:stop] = saturated(total, dtype)
    low, high = (int(bound) for bound in result.aminmax()) if length else (0, 0)
    _log.info("Degrees%s: count %d, min %d, max %d", f" of {key}" if key else "", length, low, high)
    return result
