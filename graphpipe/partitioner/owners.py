"""What every method returns."""

from dataclasses import dataclass

import numpy as np

from graphpipe.blocks.exchange import HERE, Block, Blocks, Listed
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner.level import Csr, Level
from graphpipe.partitioner.state import Assignment, Parts


@dataclass(frozen=True)
class Owners:
    assignment: Blocks[Assignment]
    """Per block of the packed graph."""
    links: Blocks[Parts] | None = None
    """Per chunk: the part of each edge between hubs. Without it they go with the smaller."""
    heaviest: tuple[int, int] = (0, 0)
    """The most edges that must stay with one vertex, and that vertex's dense id."""
    levels: tuple[tuple[int, float], ...] = ()
    """The vertices of each level that was refined, and the share of its weight that was cut."""
    messages: tuple[int, ...] = ()
    """Before each round of refinement on messages, and after the last."""
    overload: float = 0.0
    """See `Goal.overload`."""
    is_relaxed: bool = False
    """The goal's optional quantities are not balanced."""


def heaviest(runner: Runner, level: Level) -> tuple[int, int]:
    return max(runner.run(_heaviest, HERE, level.csr.only("loads")))


def _heaviest(block: Block, csr: Csr) -> Listed[tuple[int, int]]:
    edges = np.append(csr.loads[:, 1] * csr.loads[:, 0], 0)
    return Listed((int(edges.max()), int(edges.argmax()) * block.blocks + block.number))
