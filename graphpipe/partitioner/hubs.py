"""Which vertices are hubs, and with which of its ends an edge is stored."""

import numpy as np

from graphpipe.arrays.compiled import elementwise
from graphpipe.blocks.packed import CLASS_SHIFT, dense_id, is_hub

MAX_HUB_SHARE = 0.03
_TIMES_MEAN = 3


def automatic_hub_degree(degrees: np.ndarray, vertices: np.ndarray) -> int:
    """Choose the threshold from a histogram of row lengths, ascending by degree."""
    count = int(vertices.sum())
    above = count - np.cumsum(vertices)
    lowest = int(degrees[np.argmax(above <= MAX_HUB_SHARE * count)])
    return max(lowest, _TIMES_MEAN * int(degrees @ vertices) // count, 1)


@elementwise
def is_link(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """An edge between two hubs can be stored in any part."""
    return is_hub(rows) & is_hub(columns) & (rows != columns)


@elementwise
def goes_with_column(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """An edge in a hub's row goes with its other end; between hubs, with the smaller one."""
    row_rank, column_rank = rows >> CLASS_SHIFT, columns >> CLASS_SHIFT
    smaller = (column_rank < row_rank) | (
        (column_rank == row_rank) & (dense_id(columns) < dense_id(rows))
    )
    return is_hub(rows) & smaller
