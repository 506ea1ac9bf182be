"""Figures of a partition, apart from whatever optimises them."""

import numpy as np


def imbalance(loads: np.ndarray) -> float:
    """Return the fullest part's load over the mean of all parts, or 1 if there is none."""
    return float(loads.max() / loads.mean()) if loads.any() else 1.0


def traffic_group(parts: int) -> int:
    """Return how many parts share a row of the traffic matrix, which so stays small."""
    return -(-parts // 128)
