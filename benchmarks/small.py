"""What edge types cost a small run: python benchmarks/small.py

12,000 edges are partitioned as one edge type, and as 60 that each have a table of their own.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake
from measure import measure

EDGES, VERTICES = 12_000, 1000


def seconds(folder: Path, types: int, node_types: int) -> float:
    ends, edges = np.random.default_rng(0).integers(VERTICES // node_types, size=(2, EDGES)), []
    for number, (src, dst) in enumerate(np.array_split(ends, types, axis=1)):
        write_deltalake(table := folder / f"edges-{number}", pa.table({"src": src, "dst": dst}))
        source, target = (f"n{n % node_types}" for n in (number, number // node_types))
        edges.append({"type": [source, f"r{number}", target], "table": str(table)})
    settings = {"edges": edges, "parts": 4, "output": str(folder / "out")}
    (folder / "settings.yaml").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "graphpipe", "partition", "--config", folder / "settings.yaml"]
    return measure(command, folder / "log").seconds


def main() -> None:
    print("| Edge types | Node types | Seconds |\n|--:|--:|--:|")
    for types, node_types in [(1, 1), (60, 1), (60, 6)]:
        with tempfile.TemporaryDirectory() as name:
            took = seconds(Path(name), types, node_types)
        print(f"| {types} | {node_types} | {took:.0f} |", flush=True)


if __name__ == "__main__":
    main()
