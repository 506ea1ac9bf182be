"""MRR, Hits@K and Recall@K. Each is its mean over all orders of the candidates that tie."""

import math
from collections.abc import Iterable

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.reading.arrays import tensor
from graphpipe.reading.world import World

Standing = np.ndarray
"""A row for each link: how many rivals score higher, and how many the same."""


def checked_ks(ks: Iterable[int]) -> list[int]:
    listed = list(ks)
    if not all(isinstance(k, int) and k > 0 for k in listed):
        raise InputError(f"ks must be counts of at least 1, not {listed}.")
    return listed


def _hits(standing: Standing, k: int) -> np.ndarray:
    return np.asarray(np.clip((k - standing[:, 0]) / (standing[:, 1] + 1), 0, 1))


def _reciprocals(standing: Standing) -> np.ndarray:
    higher, equal = tensor(standing.astype(np.float64)).T
    harmonic = torch.digamma(higher + equal + 2) - torch.digamma(higher + 1)
    return torch.where(equal == 0, 1 / (higher + 1), harmonic / (equal + 1)).numpy()


def metrics(
    world: World,
    ks: list[int],
    sources: np.ndarray,
    repeats: np.ndarray,
    alone: Standing,
    in_list: Standing,
) -> dict[str, float]:
    """A collective. All links of a source must be on one rank.

    MRR and Hits@K go by `alone`, and count each of a link's `repeats`. Recall@K goes by `in_list`,
    and is a mean over the sources.
    """
    _, which, sizes = np.unique(sources, return_inverse=True, return_counts=True)
    links, lists = float(repeats.sum()), float(len(sizes))
    sums = {"mrr": (repeats @ _reciprocals(alone), links)}
    sums |= {f"hits@{k}": (repeats @ _hits(alone, k), links) for k in ks}
    sums |= {f"recall@{k}": ((_hits(in_list, k) / sizes[which]).sum(), lists) for k in ks}
    everyone = world.gather(sums)
    totals = {n: [math.fsum(of_rank[n][at] for of_rank in everyone) for at in (0, 1)] for n in sums}
    if not totals["mrr"][1]:
        raise InputError("There are no links to rank.")
    return {name: total / count for name, (total, count) in totals.items()}
