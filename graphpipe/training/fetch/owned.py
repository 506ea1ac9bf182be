"""Fetch by global id from a tensor that has, on each rank, a row per owned vertex."""

from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import Holding
from graphpipe.training.fetch.router import RankRoute, RankRouter


class OwnedRows:
    def __init__(self, holding: Holding, node_type: str) -> None:
        self._holding, self._router, self._name = holding, RankRouter(holding), node_type

    def check(self, what: str, rows: torch.Tensor) -> None:
        if rows.ndim < 1 or len(rows) != self._holding.owned(self._name):
            raise InputError(
                f"{what} has the shape {tuple(rows.shape)}. Give a row for each of the "
                f"{self._holding.owned(self._name):,} {self._name} vertices that this rank owns."
            )

    def ask(self, ids: np.ndarray) -> tuple[RankRoute, torch.Tensor]:
        """A collective. Return the way there, and the rows here that any rank has asked for."""
        route = self._router.to_owners(self._name, ids)
        return route, tensor(self._holding.slots(self._name, route.delivered(ids)))

    def fetch(self, owned: torch.Tensor, ids: np.ndarray) -> torch.Tensor:
        route, slots = self.ask(ids)
        return route.back(owned.index_select(0, slots.to(owned.device)))


class Returned(torch.autograd.Function):
    """`route.back`, whose gradients are averaged over the ranks, as DDP averages its own."""

    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, route: RankRoute, ranks: int) -> torch.Tensor:
        ctx.route, ctx.ranks = route, ranks
        return route.back(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.route.there(gradients[0]) / ctx.ranks, None, None
