"""Estimate a job's time on a cluster, from a run on one machine that had the cluster's tasks.

Each Spark stage's tasks are dealt out again to that many cores, in the order that they started.
The time in which no task ran stays as it was. The network and contention are left out.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Replay(NamedTuple):
    serial: float
    work: float
    """The seconds of all tasks together."""
    seconds: float


def submit_arguments(folder: Path, cores: int) -> str:
    """Return the PYSPARK_SUBMIT_ARGS that leave an event log in the folder."""
    logging = {"enabled": "true", "dir": folder, "compress": "false", "rolling.enabled": "false"}
    conf = [f"--conf spark.eventLog.{key}={value}" for key, value in logging.items()]
    return " ".join([*conf, f"--conf spark.default.parallelism={cores}", "pyspark-shell"])


def replay(folder: Path, seconds: float, cores: int) -> Replay:
    """`seconds` is how long the run took."""
    (log,) = folder.glob("local-*")
    ended = [json.loads(line) for line in log.open() if '"SparkListenerTaskEnd"' in line]
    tasks = sorted(
        (e["Task Info"]["Launch Time"], e["Task Info"]["Finish Time"], e["Stage ID"]) for e in ended
    )
    starts, ends, stages = np.array(tasks).T
    before = np.maximum.accumulate(np.r_[0, ends[:-1]])
    serial = seconds - (ends - np.maximum(starts, before)).clip(0).sum() / 1000
    loads = {stage: np.zeros(cores) for stage in stages}
    for stage, took in zip(stages, (ends - starts) / 1000, strict=True):
        loads[stage][loads[stage].argmin()] += took
    return Replay(
        serial, (ends - starts).sum() / 1000, serial + sum(load.max() for load in loads.values())
    )
