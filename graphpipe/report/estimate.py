"""What the job itself will cost, by a model that `benchmarks/costs.py` fits to measured runs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from graphpipe.blocks.packed import block_count
from graphpipe.blocks.shuffle.files import PREFIXES
from graphpipe.blocks.shuffle.merging import FAN_IN
from graphpipe.blocks.tasks import task_count
from graphpipe.storage.background import REQUESTS

MEASURED_EDGES, MEASURED_CORES = 10**8, 2
"""The most in any of those runs whose time was measured, and not replayed."""
_MOST_HEAP_EDGES = 10**9
"""A long job lets Spark's heap grow to its limit."""
_SERIAL_EDGES = 5_000_000
"""From here on, starting jobs and the work on the driver take about the same time."""
_STORE_SECONDS = 0.025
"""The least that a cloud store usually takes over a request."""
WEIGHTS = {
    "seconds": {
        "job": 26.9,
        "serial": 2.81e-06,
        "blocks": 0.105,
        "edges": 2.03e-06,
        "vertices": 6.52e-06,
        "features": 8.92e-08,
    },
    "memory_bytes": {"processes": 673000000.0, "held": 21.4, "heap": 1.38, "driver": 113.0},
    "disk_bytes": {"edges": 21.2, "vertices": 59.1, "features": 2.06, "ghosts": 2.31},
    "store_requests": {"job": 2230.0, "blocks": 11.7, "reads": 180.0},
}


class Estimate(NamedTuple):
    seconds: int
    memory_bytes: int
    """Of all processes together."""
    disk_bytes: int
    """Of the work folder, Spark's spill and the output together, at their peak."""
    store_requests: int
    """If the work folder is on an object store, and no executor has a copy of what it reads."""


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

    @property
    def prefix_rate(self) -> float:
        """The most requests a second that one prefix of the work folder can get, on average."""
        return min(self.cores, self.blocks) * REQUESTS / _STORE_SECONDS / PREFIXES

    def terms(self) -> dict[str, dict[str, float]]:
        """Return what each cost grows with. Of the seconds, `job` and `serial` use one core."""
        busy = min(self.cores, self.blocks)
        tasks = task_count(self.blocks, self.cores, self.block_edges)
        data = {"edges": self.edges, "vertices": self.vertices, "features": self.feature_bytes}
        shared = {name: size / busy for name, size in data.items()}
        held = busy * (self.edges + 2 * self.vertices) / self.blocks
        heap = min(self.edges, _MOST_HEAP_EDGES)
        driver, serial = min(self.edges, self.driver_edges), min(self.edges, _SERIAL_EDGES)
        return {
            "seconds": {"job": 1, "serial": serial, "blocks": self.blocks / busy, **shared},
            "memory_bytes": {"processes": 2 + busy, "held": held, "heap": heap, "driver": driver},
            "disk_bytes": {**data, "ghosts": self.edges * math.log2(self.blocks)},
            "store_requests": {
                "job": 1,
                "blocks": self.blocks,
                "reads": tasks * min(tasks, FAN_IN),
            },
        }

    def estimate(self) -> Estimate:
        return Estimate(
            **{
                cost: round(sum(WEIGHTS[cost].get(name, 0) * size for name, size in amount.items()))
                for cost, amount in self.terms().items()
            }
        )
