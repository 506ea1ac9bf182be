"""Time `graphpipe import` beside Spark's own CSV reader: python benchmarks/importing.py LINES

Spark is told the types and checks nothing. Both write a Delta table.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import measure
from pyarrow import csv

_BATCH = 1_000_000
_SPARK_ALONE = """
import sys
from graphpipe.spark.session import start_session

rows = start_session().read.csv(sys.argv[1], "src long, dst long", header=True)
rows.write.format("delta").save(sys.argv[2])
"""


def write_list(file: Path, lines: int, most: int) -> None:
    rng, schema = np.random.default_rng(0), pa.schema({"src": pa.int64(), "dst": pa.int64()})
    with csv.CSVWriter(draft := str(file.with_suffix(".tmp")), schema) as writer:
        for start in range(0, lines, _BATCH):
            ends = rng.integers(most, size=(2, min(_BATCH, lines - start)))
            writer.write(pa.table(list(ends), schema=schema))
    Path(draft).rename(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lines", type=int)
    parser.add_argument("--digits", type=int, default=7, help="of the ids: up to 18")
    parser.add_argument("--folder", type=Path, default=Path("lake/benchmarks"))
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    file, table = args.folder / f"edges-{args.lines}-{args.digits}.csv", args.folder / "imported"
    if not file.exists():
        write_list(file, args.lines, 10**args.digits)
    ways = {"Spark alone": ["-c", _SPARK_ALONE], "graphpipe import": ["-m", "graphpipe", "import"]}
    print(f"| {file.stat().st_size / 1e9:.1f} GB | Seconds | GiB |\n|---|--:|--:|")
    for name, words in ways.items():
        took = measure([sys.executable, *words, file, table], args.folder / "import.log")
        print(f"| {name} | {took.seconds:.0f} | {took.total_mib / 1024:.1f} |", flush=True)
        shutil.rmtree(table)


if __name__ == "__main__":
    main()
