"""Check what a loader is asked to draw by: weights and times."""

import datetime
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.layout import EdgePaths
from graphpipe.reading.arrays import choose
from graphpipe.reading.types import Types
from graphpipe.reading.world import Holding


def way_of(types: Types, sampler: str, temporal: str | None, weight: str | None) -> str:
    """Return `uniform`, `labor` or `last`."""
    choose(sampler, ["uniform", "labor"], "sampler")
    if temporal is None:
        return sampler
    choose(temporal, ["uniform", "last"], "temporal sampling")
    if not any("time" in entry for entry in types.edges.values()):
        raise InputError("temporal= needs edges with times. Run the job with --time.")
    if sampler == "labor":
        raise InputError("Temporal subgraphs share no vertices. Leave out sampler='labor'.")
    if temporal == "last" and weight:
        raise InputError("temporal='last' draws nothing. Leave out weight=, or use 'uniform'.")
    return temporal


def check_weights(holding: Holding, weight: str) -> None:
    """Each rank reads those of its own parts."""
    features = {name: entry["features"] for name, entry in holding.types.edges.items()}
    choose(
        weight, sorted({feature for own in features.values() for feature in own}), "edge feature"
    )
    for name in [name for name, own in features.items() if weight in own]:
        holding.types.weight(weight, name)
        for files in holding.files:
            values = files.array(EdgePaths(name).feature(weight))
            if len(values) and not 0 <= values.min() <= values.max() < np.inf:
                raise InputError(
                    f"To draw by {weight} of {name}, it must be finite and at least 0. In part "
                    f"{files.number} it is stored as {values.min()} to {values.max()}."
                )


def checked_times(types: Types, seed_time: Any, given: int | None) -> np.ndarray:
    """Return one time, or one for each of the `given` seeds."""
    if isinstance(seed_time, datetime.datetime) and seed_time.tzinfo:
        seed_time = seed_time.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(seed_time, datetime.date):
        seed_time = np.datetime64(seed_time)
    times = np.asarray(seed_time.cpu() if isinstance(seed_time, torch.Tensor) else seed_time)
    if times.dtype.kind == "M":
        if not all(own["time"]["unit"] for own in types.edges.values() if "time" in own):
            raise InputError("This run's times are integers, so give seed_time as integers too.")
        times = times.astype("datetime64[us]")
    elif times.size and times.dtype.kind not in "iu":
        raise InputError(f"seed_time must be integers or dates, not {times.dtype}.")
    if times.ndim and times.shape != (given,):
        raise InputError(
            f"seed_time has the shape {times.shape}. Give one time for all seeds, or give the "
            "seeds as a tensor and a time for each."
        )
    return times.astype(np.int64)
