"""Whether another round is worth its time."""

from graphpipe.partitioner.level import Level

_LEAST, _MOST = 0.0005, 0.005
_GAIN_PER_ARC = 3e-10
_ARCS_PER_VERTEX = 8


def worthwhile(level: Level) -> float:
    """Return the share of its cost by which a round must improve a level, for more to follow.

    Rounds on a small level take little time, so less will do. All large levels have one bar.
    """
    return min(max(_GAIN_PER_ARC * work(level), _LEAST), _MOST)


def work(level: Level) -> int:
    """Return the time that a pass takes, in arcs."""
    return level.arcs + _ARCS_PER_VERTEX * level.vertices
