"""How much memory a loader may take for its cache, and again for the batches made ahead."""

import contextlib
import socket
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import psutil

from graphpipe.reading.world import World

_SHARE = 0.1


def allowance(world: World) -> int:
    """A collective. The ranks on a machine share its memory, or their cgroup's limit."""
    host = socket.gethostname()
    memory = min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])
    return int(_SHARE * memory / world.gather(host).count(host))


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's pages to the system, and faulting them in again.

    It keeps up to twice the largest block that has been freed, if that was under 32 MiB.
    """
    np.empty(31 * 2**20, np.uint8)


def cgroup_limits(root: Path) -> Iterator[int]:
    """Yield those of this process's cgroups and their parents, in either version."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # It may be hidden, or say "max".
                yield int((root / "sys/fs/cgroup" / mount / folder / name).read_text())
