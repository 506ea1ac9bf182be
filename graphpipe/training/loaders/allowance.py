"""How much memory a loader may take for its cache, and again for the batches made ahead."""

import contextlib
import socket
from collections import ChainMap
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import psutil

from graphpipe.reading.files import PartFiles
from graphpipe.reading.world import World

_SHARE = 0.1


def _memory() -> int:
    return int(min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))]))


def allowance(world: World) -> int:
    """A collective. The ranks on a machine share its memory, or their cgroup's limit."""
    host = socket.gethostname()
    return int(_SHARE * _memory() / world.gather(host).count(host))


def exceed_memory(world: World, parts: Iterable[PartFiles]) -> bool:
    """A collective. Say if the parts that this machine's ranks read cannot stay in its memory."""
    own = {files.number: sum(file["size"] for file in files.records.values()) for files in parts}
    host = socket.gethostname()
    here = [sizes for theirs, sizes in world.gather((host, own)) if theirs == host]
    return sum(ChainMap(*here).values()) > (1 - 2 * _SHARE) * _memory()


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
