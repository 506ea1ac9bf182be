"""Map a run's arrays into memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphpipe.errors import GraphpipeError, InputError

if TYPE_CHECKING:
    import torch


def import_torch() -> Any:
    try:
        import torch
    except ModuleNotFoundError:
        raise GraphpipeError("Tensors need torch. Install it: pip install torch") from None
    return torch


def tensor(array: np.ndarray) -> torch.Tensor:
    """Share an array's memory with a tensor."""
    result: torch.Tensor = import_torch().from_numpy(array)
    return result


def choose(name: str | None, names: list[str], kind: str) -> str:
    """Return `name` if it is one of `names`. It may be left out where there is only one."""
    if name is None and len(names) == 1:
        return names[0]
    if name is None or name not in names:
        problem = f"Name the {kind}" if name is None else f"There is no {kind} {name!r}"
        raise InputError(f"{problem}. This run has: {', '.join(names) or 'none'}.")
    return name
