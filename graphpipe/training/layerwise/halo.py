"""Move rows between the ranks that own vertices and the ranks that mirror them."""

from collections.abc import Callable

import numpy as np
import torch

from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import Holding
from graphpipe.training.linear import LinearMap


class Halo:
    """The vertices at one end of a rank's edges: its own, then those of other ranks.

    Making one is a collective. A vertex that several of a rank's parts mirror travels once.
    """

    def __init__(
        self, holding: Holding, node_type: str, ids: np.ndarray, device: torch.device
    ) -> None:
        """`ids` are the distinct global ids at that end."""
        self._world = world = holding.world
        owned = holding.owned_ids(node_type)
        ranks = holding.holders[holding.types.owners(node_type, ids)]
        far = np.flatnonzero(ranks != world.rank)
        far = far[np.argsort(ranks[far], kind="stable")]
        slots = np.searchsorted(owned, ids)
        slots[far] = len(owned) + np.arange(len(far))

        self.owned, self.size = len(owned), len(owned) + len(far)
        self.slots = slots
        """The row of each of the `ids`."""
        self._mirrored = np.bincount(ranks[far], minlength=world.size).tolist()
        self._lent = world.counts_from(self._mirrored)
        asked = world.exchange(tensor(ids[far]), self._mirrored, self._lent).numpy()
        self._lent_rows = tensor(np.searchsorted(owned, asked)).to(device)
        self._is_idle = not any(world.gather(len(far)))

    def fetching(self, owned: torch.Tensor) -> Callable[[], torch.Tensor]:
        """Begin to fetch the mirrors' rows, and return what waits for them."""
        if self._is_idle:
            return lambda: owned[:0]
        lent = owned.index_select(0, self._lent_rows)
        return self._world.sending(lent, self._lent, self._mirrored)

    def sending_home(self, mirrors: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        """Begin to send the mirrors' rows, and return what adds those that come to the owned."""
        if self._is_idle:
            return lambda owned: owned
        arrived = self._world.sending(mirrors, self._mirrored, self._lent)
        return lambda owned: owned.index_add_(0, self._lent_rows, arrived())

    def fetch(self, owned: torch.Tensor) -> torch.Tensor:
        """Append the mirrors' rows to the owned ones."""
        return owned if self._is_idle else torch.cat([owned, self.fetching(owned)()])

    def send_home(self, rows: torch.Tensor, highest: bool = False) -> torch.Tensor:
        """Add the mirrors' rows to their owners', or keep the `highest`, in place.

        Adding is the transpose of `fetch`.
        """
        if self._is_idle:
            return rows
        owned, mirrors = rows[: self.owned], rows[self.owned :]
        if not highest:
            return self.sending_home(mirrors)(owned)
        partial = self._world.exchange(mirrors, self._mirrored, self._lent)
        return raise_to(owned, self._lent_rows, partial)

    def spread(self, owned: torch.Tensor) -> torch.Tensor:
        """`fetch`, with a gradient."""
        return LinearMap.apply(owned, self.fetch, self._summed_copy)

    def summed(self, rows: torch.Tensor) -> torch.Tensor:
        """`send_home`, with a gradient."""
        return LinearMap.apply(rows, self._summed_copy, self.fetch)

    def _summed_copy(self, rows: torch.Tensor) -> torch.Tensor:
        return self.send_home(rows.clone()).clone()


def raise_to(table: torch.Tensor, rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    index = rows.view(-1, *[1] * (values.ndim - 1)).expand_as(values)
    return table.scatter_reduce_(0, index, values, "amax")
