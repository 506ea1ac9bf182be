"""Limits of size. They come from packing a vertex, its part and its type into one int64."""

from datetime import timedelta

from graphpipe.errors import InputError

ID_BITS = 40
PART_BITS = 15
TYPE_BITS = 7

ID_MASK = (1 << ID_BITS) - 1
PART_MASK = (1 << PART_BITS) - 1
TYPE_MASK = (1 << TYPE_BITS) - 1

BLOCK_EDGES = 4_000_000
"""The default of `--block-edges`."""
MAX_PARTS = PART_MASK
MAX_TYPES = 1 << TYPE_BITS
MAX_SPLITS = 64
MAX_CLASSES = 100_000
"""Of a label that is text, and of a feature that is a category."""
FLOAT32_MAX = 3.4028234663852886e38
"""Trainers take features as float32."""
MAX_LANDMARKS = 256
MAX_EDGES = 1 << (ID_BITS - 2)
MAX_VERTICES = 1 << (ID_BITS - 3)
"""Ids must also number four nets per vertex, or the edges between hubs, in uneven blocks."""
MAX_BLOCK_ROWS = (1 << 31) - 1
"""Within a block, the positions of vertices, arcs and ids are int32."""
MOST_AHEAD = timedelta(days=1)
"""A run may stand for a little later than now, as for a local date east of UTC."""


def require_at_most(count: int, most: int, what: str) -> None:
    """Refuse a number that would spill out of the bits that it is packed into."""
    if count > most:
        raise InputError(
            f"This graph needs {count:,} {what}, and the most is {most:,}. Lower --driver-edges "
            "if it is near that, or else split the graph."
        )
