"""What every method returns."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.datasets import Dataset
from graphpipe.blocks.runners import Runner
from graphpipe.partitioner.level import Level


@dataclass(frozen=True)
class Owners:
    assignment: Dataset
    """Per block of the packed graph: each vertex's `part`, and its `place` in the order."""
    links: Dataset | None = None
    """Per chunk: the `part` of each edge between hubs. Without it they go with the smaller."""
    heaviest: tuple[int, int] = (0, 0)
    """The most edges that must stay with one vertex, and that vertex's dense id."""
    levels: tuple[dict[str, float], ...] = ()
    """The `vertices` of each level that was refined, and the `cut_share` that it reached."""
    messages: tuple[int, ...] = ()
    """Before each round of refinement on messages, and after the last."""


def heaviest(runner: Runner, level: Level) -> tuple[int, int]:
    return max(runner.run(_heaviest, level.blocks, level))


def _heaviest(number: int, level: Level) -> tuple[int, int]:
    loads = level.data.load(number)["loads"]
    edges = np.append(loads[:, 1] * loads[:, 0], 0)
    return int(edges.max()), int(edges.argmax()) * level.blocks + number
