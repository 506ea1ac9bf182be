"""What the job itself will cost, by a model that `benchmarks/costs.py` fits to measured runs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from graphpipe.blocks.packed import block_count
from graphpipe.blocks.shuffle.merging import FAN_IN
from graphpipe.blocks.tasks import task_count

MEASURED_EDGES, MEASURED_CORES = 10**9, 2
"""The most in any of those runs."""
WEIGHTS = {
    "seconds": {"job": 48.1, "edges": 3.58e-06, "vertices": 1.04e-05, "features": 2.55e-07},
    "memory_bytes": {"job": 1600000000.0, "held": 148.0, "heap": 1.38, "driver": 118.0},
    "disk_bytes": {"edges": 13.9, "vertices": 68.2, "features": 3.62, "ghosts": 3.91},
    "store_requests": {"tasks": 2710.0, "reads": 578.0},
}


class Estimate(NamedTuple):
    seconds: int
    memory_bytes: int
    """Of all processes together."""
    disk_bytes: int
    """Of the work folder, Spark's spill and the output together, at their peak."""
    store_requests: int
    """If the work folder is on an object store."""


@dataclass(frozen=True)
class Job:
    edges: int
    vertices: int
    feature_bytes: int
    """Of all vertices and edges."""
    cores: int
    block_edges: int
    driver_edges: int

    @property
    def blocks(self) -> int:
        return block_count(2 * self.edges, self.vertices, 2 * self.block_edges)

    @property
    def is_extrapolated(self) -> bool:
        return self.edges > MEASURED_EDGES or self.cores > MEASURED_CORES

    def terms(self) -> dict[str, dict[str, float]]:
        """Return what each cost grows with."""
        busy = min(self.cores, self.blocks)
        tasks = task_count(self.blocks, self.cores, self.block_edges)
        data = {"edges": self.edges, "vertices": self.vertices, "features": self.feature_bytes}
        on_driver = {"driver": min(self.edges, self.driver_edges)}
        shared = {name: size / busy for name, size in data.items()}
        held = busy * (self.edges + 2 * self.vertices) / self.blocks
        heap = min(self.edges, MEASURED_EDGES)  # A long job lets it grow to its limit.
        reads = tasks * min(tasks, FAN_IN)
        return {
            "seconds": {"job": 1, "blocks": self.blocks / busy, **on_driver, **shared},
            "memory_bytes": {"job": 1, "held": held, "heap": heap, **on_driver},
            "disk_bytes": {**data, "ghosts": self.edges * math.log2(self.blocks)},
            "store_requests": {"job": 1, "tasks": tasks, "reads": reads, "edges": self.edges},
        }

    def estimate(self) -> Estimate:
        return Estimate(
            **{
                cost: round(sum(WEIGHTS[cost].get(name, 0) * size for name, size in amount.items()))
                for cost, amount in self.terms().items()
            }
        )
