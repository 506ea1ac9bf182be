"""What one of torch's optimisers keeps for an `Embedding`: rows like its own, and numbers."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from graphpipe.errors import InputError

_narrowed: dict[int, tuple[int, torch.Tensor]] = {}
"""By the id of a weight that has lost rows: how many it had, and which it keeps."""


def keep_rows(weight: torch.nn.Parameter, rows: torch.Tensor) -> None:
    """Narrow a weight in place. An optimiser that has it already follows at its next step."""
    _narrowed[key := id(weight)] = len(weight), rows
    weight.data, weight.grad = weight.data[rows], None
    owner = weakref.ref(weight)
    hook = register_optimizer_step_pre_hook(lambda optimizer, *_: _follow(optimizer, owner()))
    weakref.finalize(weight, hook.remove)
    weakref.finalize(weight, _narrowed.pop, key)


def _follow(optimizer: Optimizer, weight: torch.Tensor | None) -> None:
    """Adagrad makes its sums as soon as it is made."""
    if id(weight) in _narrowed and weight is not None:
        (count, rows), state = _narrowed[id(weight)], optimizer.state.get(weight, {})
        for key, value in state.items():
            if _has_rows(value) and len(value) == count != len(rows):
                state[key] = value.to_dense()[rows]


def _has_rows(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 2


def check_holds(optimizer: Optimizer, weight: torch.Tensor) -> None:
    if not any(
        parameter is weight for group in optimizer.param_groups for parameter in group["params"]
    ):
        raise InputError("This optimiser was not given this embedding's parameters().")


def state_of(optimizer: Optimizer, weight: torch.Tensor) -> dict[str, torch.Tensor | int | float]:
    """A number that is a tensor comes as a float, and so is told from one that is an integer."""
    check_holds(optimizer, weight)
    _follow(optimizer, weight)
    return {
        key: value.to_dense()
        if _has_rows(value)
        else value
        if isinstance(value, int)
        else float(value)
        for key, value in sorted(optimizer.state.get(weight, {}).items())
        if value is not None
    }


def restore(
    optimizer: Optimizer, weight: torch.Tensor, saved: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    """Take the numbers from a saved row. Return the matrices, for the caller to fill in."""
    _follow(optimizer, weight)
    state, matrices = optimizer.state[weight], {}
    for key, value in saved.items():
        if isinstance(value, list):
            held = state.get(key)
            state[key] = matrices[key] = (
                torch.zeros_like(weight) if held is None else held.to_dense()
            )
        else:
            state[key] = value if isinstance(value, int) else torch.tensor(value)
    return matrices
