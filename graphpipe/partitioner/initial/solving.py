"""The first assignment of the coarsest level."""

import numpy as np
import pymetis

from graphpipe.arrays.compiled import derive
from graphpipe.arrays.ops import offsets_of
from graphpipe.blocks.exchange import Listed, one_each
from graphpipe.blocks.runner import Runner
from graphpipe.partitioner.goal import Goal
from graphpipe.partitioner.level import Csr, Level, as_level
from graphpipe.partitioner.refinement.refine import refine
from graphpipe.partitioner.state import Assignment

_METIS_TOTAL = 2**28
"""Weights are scaled to this sum, which a METIS built with 32-bit integers can add up."""
_EDGE_SHARES = (0.5, 0.8, 0.2, 0.65, 0.35, 0.95)
_MIN_VERTICES_PER_PART = 4


def initial_assignment(
    runner: Runner, level: Level, goal: Goal, tries: int, rounds: int
) -> tuple[Assignment, int]:
    """Seed a level of one block several times, side by side. Return the best, and its cut."""
    (csr,), runner = runner.gather(level.csr), runner if tries > 1 else Runner()
    found = runner.run(_try, one_each(range(tries)), csr, goal, rounds)
    return min(found, key=lambda tried: tried[0])[1:]


def _try(attempt: int, csr: Csr, goal: Goal, rounds: int) -> Listed[tuple[float, Assignment, int]]:
    """pymetis balances one quantity only, so each try gives it another blend of them."""
    here, seed = Runner(), derive(goal.seed, attempt)
    blend = np.full(len(goal.totals), 1 - _EDGE_SHARES[attempt % len(_EDGE_SHARES)])
    blend[1] = 1 - blend[1]
    part = metis_parts(csr, csr.loads @ (goal.scales * blend), goal, seed)
    order = np.argsort(part, kind="stable")
    place = np.empty(len(part), np.int64)
    place[order] = offsets_of(csr.loads[order, 0])[:-1]
    level = Level.of(here.run(as_level, one_each([csr])))
    refined = refine(here, level, here.scatter([Assignment(part, place)]), goal, seed, 1, rounds)
    return Listed((refined.score, here.gather(refined.assignment)[0], refined.cut))


def metis_parts(csr: Csr, sizes: np.ndarray, goal: Goal, seed: int) -> np.ndarray:
    too_few = len(sizes) < _MIN_VERTICES_PER_PART * goal.parts
    if too_few or goal.parts == 1 or not len(csr.columns) or not sizes.any():
        part = np.empty(len(sizes), np.int16)
        part[np.argsort(-sizes, kind="stable")] = np.arange(len(sizes)) % goal.parts
        return part
    # METIS prints complaints when a vertex outweighs a part and leaves a side empty.
    sizes = np.minimum(sizes, np.median(sizes) + sizes.sum() / goal.parts / 2)
    result = pymetis.part_graph(
        goal.parts,
        pymetis.CSRAdjacency(csr.indptr, csr.ghosts[csr.columns]),
        vweights=_scaled(sizes),
        eweights=_scaled(csr.weights.astype(np.float64)),
        recursive=False,
        options=pymetis.Options(
            seed=seed % 2**31, ufactor=int(np.clip(goal.imbalance * 1e3, 1, 500))
        ),
    )
    return np.asarray(result.vertex_part).astype(np.int16)


def _scaled(weights: np.ndarray) -> np.ndarray:
    return np.maximum(weights * (_METIS_TOTAL / weights.sum()), 1).astype(np.int64)
