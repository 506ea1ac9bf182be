"""Check what a loader is asked to draw by: weights and times."""

import datetime
from typing import Any

import numpy as np
import torch

from graphpipe.errors import InputError
from graphpipe.format.arrays import EdgePaths, NodePaths, TypePaths
from graphpipe.format.manifest import TimeEntry
from graphpipe.format.times import ALWAYS, dwarfs, microseconds
from graphpipe.reading.arrays import choose
from graphpipe.reading.types import Types
from graphpipe.reading.visibility import check_one_unit
from graphpipe.reading.world import Holding


def way_of(types: Types, sampler: str, temporal: str | None, weight: str | None) -> str:
    """Return `uniform`, `labor` or `last`."""
    choose(sampler, ["uniform", "labor"], "sampler")
    if temporal is None:
        return sampler
    choose(temporal, ["uniform", "last"], "temporal sampling")
    check_has_times(types, "temporal= or a Task")
    if sampler == "labor":
        raise InputError("Temporal subgraphs share no vertices. Leave out sampler='labor'.")
    if temporal == "last" and weight:
        raise InputError("temporal='last' draws nothing. Leave out weight=, or use 'uniform'.")
    return temporal


def _timed(types: Types) -> dict[TypePaths, TimeEntry]:
    found: dict[TypePaths, TimeEntry] = {
        EdgePaths(n): e["time"] for n, e in types.edges.items() if "time" in e
    }
    return found | {NodePaths(n): e["time"] for n, e in types.nodes.items() if "time" in e}


def check_has_times(types: Types, subject: str) -> None:
    if not (timed := _timed(types)):
        raise InputError(f"{subject} needs times. Run the job with --time or --vertex-time.")
    check_one_unit({paths.name: {"time": entry} for paths, entry in timed.items()})
    has_dates = any("unit" in form for e in types.nodes.values() for form in e["features"].values())
    if has_dates and not all(entry["unit"] for entry in timed.values()):
        raise InputError("Dates have no age at a time that is an integer. Give that a time_unit.")


def check_weights(holding: Holding, weight: str) -> None:
    """Each rank reads those of its own parts."""
    features = {name: entry["features"] for name, entry in holding.types.edges.items()}
    choose(
        weight, sorted({feature for form in features.values() for feature in form}), "edge feature"
    )
    for name in [name for name, form in features.items() if weight in form]:
        holding.types.weight(weight, name)
        for files in holding.files:
            values = files.array(EdgePaths(name).feature(weight))
            if len(values) and not 0 <= values.min() <= values.max() < np.inf:
                raise InputError(
                    f"To draw by {weight} of {name}, it must be finite and at least 0. In part "
                    f"{files.number} it is stored as {values.min()} to {values.max()}."
                )


def checked_times(types: Types, seed_time: Any, given: int | None) -> tuple[np.ndarray, bool]:
    """Return one time, or one for each of the `given` seeds. Also say if they were numbers."""
    times = _as_array(seed_time)
    if are_dates := times.dtype.kind == "M":
        if not all(entry["unit"] for entry in _timed(types).values()):
            raise InputError("This run's times are integers, so give seed_time as integers too.")
        if np.isnat(times).any():
            raise InputError("seed_time has missing values. Give every seed a time.")
        times = times.astype("datetime64[us]")
    elif times.size and times.dtype.kind not in "iu":
        raise InputError(f"seed_time must be integers or dates, not {times.dtype}.")
    if times.ndim and times.shape != (given,):
        raise InputError(
            f"seed_time has the shape {times.shape}. Give one time for all seeds, or give the "
            "seeds as a tensor and a time for each."
        )
    return times.astype(np.int64), not are_dates


def _as_array(given: Any) -> np.ndarray:
    if getattr(getattr(given, "dtype", None), "tz", None):  # pandas then gives them in UTC.
        return np.asarray(given, "datetime64[us]")
    times = np.asarray(given.cpu() if isinstance(given, torch.Tensor) else given)
    if times.dtype != object or not all(isinstance(value, datetime.date) for value in times.flat):
        return times
    return np.array(list(map(_moment, times.flat)), "datetime64[us]").reshape(times.shape)


def _moment(day: datetime.date) -> np.datetime64:
    if day != day:  # pandas' NaT.
        return np.datetime64("NaT", "us")
    if isinstance(day, datetime.datetime):
        return np.datetime64(microseconds(day), "us")
    return np.datetime64(day, "us")


def check_unit(holding: Holding, numbers: np.ndarray) -> None:
    """A collective. Refuse times in another unit, which would show every edge or none."""
    timed = _timed(holding.types)

    def extremes() -> list[int]:
        arrays = (files.array(paths.time) for files in holding.files for paths in timed)
        ends = (int(end) for array in arrays if len(array) for end in (array.min(), array.max()))
        return [end for end in ends if end != ALWAYS]

    def check(first: int, last: int) -> None:
        for number in map(int, (numbers.min(), numbers.max()) if numbers.size else ()):
            if dwarfs(number, max(-first, last)) or dwarfs(first, number):
                are_moments = any(entry["unit"] for entry in timed.values())
                raise InputError(
                    f"The seed_time {number} lies far outside this run's times, {first} to {last}. "
                    f"Give {'dates, or microseconds since 1970' if are_moments else 'their unit'}."
                )

    bounds = holding.world.together(extremes)
    if found := [
        t for ends in holding.world.gather(bounds and [min(bounds), max(bounds)]) for t in ends
    ]:
        holding.world.together(lambda: check(min(found), max(found)))
