"""Hold edges back until their sources have come to be, by giving them that later time."""

from typing import NamedTuple

import numpy as np

from graphpipe.format.arrays import EdgePaths, NodePaths
from graphpipe.format.times import ALWAYS
from graphpipe.reading.files import PartFiles
from graphpipe.sampling.columns import Column
from graphpipe.sampling.routing import Router

_AT_ONCE = 2**22


class Timeline(NamedTuple):
    """These stand in for a part's `time.npy` and `time_order.npy`."""

    times: np.ndarray
    order: np.ndarray


def timelines(router: Router, name: str) -> dict[int, Timeline]:
    """A collective. Return those of the parts at hand whose stored ones will not do."""
    types, found = router.types, {}
    is_timed = "time" in types.edges[name]
    if "time" not in types.nodes[source := types.columns(name)]:
        return {}
    file, parts = NodePaths(source).time, list(router.parts.values())
    births = Column(router, file)
    for turn in range(router.most(len(parts))):
        files = parts[turn] if turn < len(parts) else None
        of_mirrors = births.of_vertices(
            source, files.mirrors(source) if files else np.zeros(0, int)
        )
        if files:
            born = np.concatenate([files.array(file), of_mirrors])
            if not is_timed or _has_early_edges(files, name, born):
                found[files.number] = _timeline(files, name, born, is_timed)
    return found


def _has_early_edges(files: PartFiles, name: str, born: np.ndarray) -> bool:
    times = files.array(EdgePaths(name).time)
    pieces = (slice(start, start + _AT_ONCE) for start in range(0, len(times), _AT_ONCE))
    return any((times[some] < born[files.columns(name, some)]).any() for some in pieces)


def _timeline(files: PartFiles, name: str, born: np.ndarray, is_timed: bool) -> Timeline:
    columns, paths = files.columns(name), EdgePaths(name)
    times = np.maximum(born[columns], files.array(paths.time) if is_timed else ALWAYS)
    lengths = np.diff(files.array(paths.indptr))
    neighbors = files.to_global(files.types.columns(name), columns)
    return Timeline(times, np.lexsort([neighbors, times, np.arange(len(lengths)).repeat(lengths)]))
