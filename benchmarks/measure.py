"""What the benchmarks share: generated tables, and timing a process from outside."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow.dataset as ds
from deltalake import DeltaTable

_GENERATE = """
import sys
from graphpipe.commands.demo import web_edges
from graphpipe.spark.session import start_session

shape, size, path = sys.argv[1], int(sys.argv[2]), sys.argv[3]
spark = start_session()
shapes = {
    "web": lambda: web_edges(spark, size),
    "ring": lambda: spark.range(size).selectExpr("id src", f"(id + 1) % {size} dst"),
    "star": lambda: spark.range(size).selectExpr("id + 1 src", "0L dst"),
}
shapes[shape]().write.format("delta").save(path)
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    driver_mib: float
    """The peak of the first process, which for graphpipe is the driver's Python."""
    total_mib: float
    """The peak of the whole process tree, less pages mapped from files."""
    timeline: list[tuple[float, float]]
    disk_bytes: int
    """The most that the log's disk gained."""


def generated(folder: Path, shape: str, edges: int) -> Path:
    """Return a Delta table of the shape `web`, `ring` or `star`, making it if need be."""
    path = folder.absolute() / f"{shape}-{edges}"
    if not (path / "_delta_log").exists():
        measure([sys.executable, "-c", _GENERATE, shape, edges, path], folder / "generate.log")
    return path


def read_ends(path: Path) -> np.ndarray:
    """Return the sources and the targets of a Delta or Parquet table, as two rows."""
    is_delta = (path / "_delta_log").exists()
    source = DeltaTable(path).to_pyarrow_dataset() if is_delta else ds.dataset(path)
    return np.stack([column.to_numpy() for column in source.to_table(["src", "dst"]).columns])


def partition_command(edges: Path, output: Path, parts: int, *options: object) -> list[object]:
    arguments = ["--edges", edges, "--output", output, "--parts", parts, *options]
    return [sys.executable, "-m", "graphpipe", "partition", *arguments]


def _private_mib(process: psutil.Process) -> float:
    with contextlib.suppress(psutil.NoSuchProcess):
        memory = process.memory_info()
        return float(memory.rss - getattr(memory, "shared", 0)) / 2**20
    return 0.0


def folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        with contextlib.suppress(FileNotFoundError):  # The job deletes as it goes.
            total += sum(os.path.getsize(os.path.join(parent, file)) for file in files)
    return total


def measure(command: list[object], log: Path) -> Measured:
    log.parent.mkdir(parents=True, exist_ok=True)
    start, driver, timeline, disk = time.monotonic(), 0.0, [], 0
    used = shutil.disk_usage(log.parent).used
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                driver = max(driver, process.memory_info().rss / 2**20)
                tree = [process, *process.children(recursive=True)]
                timeline.append((time.time(), sum(map(_private_mib, tree))))
            disk = max(disk, shutil.disk_usage(log.parent).used - used)
            time.sleep(0.5)
    if process.returncode:
        sys.exit(f"{log.read_text()[-3000:]}\nExit status {process.returncode}; see {log}.")
    peak = max(mib for _, mib in timeline)
    return Measured(time.monotonic() - start, driver, peak, timeline, disk)
