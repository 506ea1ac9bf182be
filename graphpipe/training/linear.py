"""Give a gradient to a linear map that autograd cannot follow, such as one across ranks."""

from collections.abc import Callable
from typing import Any

import torch

Map = Callable[[torch.Tensor], torch.Tensor]


class LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, function: Map, transpose: Map) -> torch.Tensor:
        ctx.maps = transpose, function
        return function(x)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return LinearMap.apply(gradients[0], *ctx.maps), None, None
