"""What the partitioner is asked for."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from graphpipe.partitioner.weights import Cost

_OVERLOAD_PENALTY = 20


@dataclass(frozen=True)
class Goal:
    parts: int
    totals: tuple[int, ...]
    """The whole graph's amount of each quantity: vertices, stored edges, then any others."""
    balanced: tuple[bool, ...]
    imbalance: float
    split_hubs: bool
    driver_edges: int
    seed: int
    margins: tuple[int, ...] | int = 0
    """How far below its usual limit to hold each quantity."""
    optional: tuple[bool, ...] = ()
    """The quantities that are let go if not all can be met."""
    for_sampling: bool = False

    @property
    def cost(self) -> Cost:
        """What the levels' weights stand for. With `mirrors`, the last step counts messages."""
        return "draws" if self.for_sampling else "mirrors" if self.split_hubs else "edges"

    @property
    def limits(self) -> np.ndarray:
        """The most that a part may hold of each quantity."""
        slack = 1 + Fraction(str(self.imbalance))
        return np.array(
            [
                min(total, max(int(total * slack / self.parts), -(-total // self.parts)))
                if balanced
                else total
                for total, balanced in zip(self.totals, self.balanced, strict=True)
            ]
        ) - np.array(self.margins)

    @property
    def scales(self) -> np.ndarray:
        """What turns each quantity into shares of the mean part; 0 if it is not balanced."""
        return np.array(self.balanced) * self.parts / np.maximum(self.totals, 1)

    def overload(self, loads: np.ndarray) -> float:
        """Sum how far the parts exceed their limits, in mean parts."""
        return float((np.maximum(loads - self.limits, 0).sum(axis=0) * self.scales).sum())

    def score(self, cost: float, loads: np.ndarray) -> float:
        """Weigh a cut or a number of messages against overload, which later rounds must undo."""
        return (cost + 1) * (1 + _OVERLOAD_PENALTY * self.overload(loads) / self.parts)
