"""Show that the driver does not grow with the graph: python benchmarks/driver_memory.py"""

import os
import tempfile
from pathlib import Path

from measure import generated, measure, partition_command

CASES = [("web", 5_000_000), ("web", 20_000_000), ("ring", 1_000_000), ("ring", 10_000_000)]


def main() -> None:
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--conf spark.driver.maxResultSize=32m pyspark-shell"
    print("| Graph | Edges | Driver's Python, MiB | Seconds |\n|---|--:|--:|--:|")
    for shape, edges in CASES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            table = generated(folder, shape, edges)
            command = partition_command(table, folder / "out", 32, "--driver-edges", 100_000)
            run = measure(command, folder / "log")
        print(f"| {shape} | {edges:,} | {run.driver_mib:.0f} | {run.seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
