"""Limits of size. They come from packing a vertex, its part and its type into one int64."""

ID_BITS = 40
PART_BITS = 15
TYPE_BITS = 7

ID_MASK = (1 << ID_BITS) - 1
PART_MASK = (1 << PART_BITS) - 1
TYPE_MASK = (1 << TYPE_BITS) - 1

MAX_PARTS = PART_MASK
MAX_TYPES = 1 << TYPE_BITS
MAX_SPLITS = 64
MAX_LANDMARKS = 256
MAX_EDGES = 1 << (ID_BITS - 2)
MAX_VERTICES = 1 << (ID_BITS - 3)
"""Ids must also number four nets per vertex, or the edges between hubs, in uneven blocks."""
