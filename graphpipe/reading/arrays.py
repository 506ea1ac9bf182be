"""Map a run's arrays into memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphpipe.errors import InputError, needing

if TYPE_CHECKING:
    import torch


def import_torch() -> Any:
    with needing("torch", "A tensor"):
        import torch
    return torch


def tensor(array: np.ndarray) -> torch.Tensor:
    """Share an array's memory with a tensor."""
    result: torch.Tensor = import_torch().from_numpy(array)
    return result


def find(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return where each value stands, or -1."""
    if not len(ascending):
        return np.full(len(values), -1)
    places = np.minimum(np.searchsorted(ascending, values), len(ascending) - 1)
    return np.where(ascending[places] == values, places, -1)


def saturated(counts: torch.Tensor, dtype: torch.dtype | None) -> torch.Tensor:
    """Narrow int64 counts, holding those that do not fit at the type's largest value."""
    library = import_torch()
    if dtype not in (None, library.int64, library.int32, library.int16):
        raise InputError(f"Degrees are torch.int64, torch.int32 or torch.int16, not {dtype}.")
    return counts if dtype is None else counts.clamp(max=library.iinfo(dtype).max).to(dtype)


def choose(name: str | None, names: list[str], kind: str) -> str:
    """Return `name` if it is one of `names`. It may be left out where there is only one."""
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        problem = f"Name the {kind}" if name is None else f"There is no {kind} {name!r}"
        raise InputError(f"{problem}. This run has: {', '.join(names) or 'none'}.")
    return name
