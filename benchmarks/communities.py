"""Beside GraphFrames' label propagation: python benchmarks/communities.py [TABLE]

GraphFrames finds communities of any size. They are packed into parts here, largest first into the
emptiest part, outside the timing. A TABLE is Delta with integer ids; by default one is generated.
"""

import argparse
import heapq
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from measure import Measured, generated, measure, partition_command, read_ends

import graphpipe

_PROPAGATE = """
import sys
from graphframes import GraphFrame
from graphpipe.spark.session import start_session

table, folder, rounds = sys.argv[1:]
spark = start_session()
spark.conf.set("spark.sql.shuffle.partitions", 4 * spark.sparkContext.defaultParallelism)
spark.sparkContext.setCheckpointDir(f"{folder}/checkpoints")
edges = spark.read.format("delta").load(table).select("src", "dst")
vertices = edges.selectExpr("explode(array(src, dst)) id").distinct()
GraphFrame(vertices, edges).labelPropagation(int(rounds)).write.parquet(f"{folder}/labels")
"""


def packed_costs(table: Path, labels: Path, parts: int) -> dict[str, float]:
    found = pq.read_table(labels).sort_by("id")
    ids = found["id"].to_numpy()
    _, community, sizes = np.unique(found["label"], return_inverse=True, return_counts=True)
    loads, part_of = [(0, part) for part in range(parts)], np.empty(len(sizes), np.int64)
    for number in np.argsort(-sizes):
        load, part_of[number] = loads[0]
        heapq.heapreplace(loads, (load + sizes[number], part_of[number]))
    src, dst = np.searchsorted(ids, read_ends(table))
    owner = part_of[community]
    return {
        "vertices": len(ids),
        "messages": len(np.unique((src * parts + owner[dst])[owner[src] != owner[dst]])),
        "vertex_imbalance": np.bincount(owner).max() * parts / len(ids),
        "edge_imbalance": np.bincount(owner[dst]).max() * parts / len(dst),
    }


def row(name: str, costs: dict[str, float], run: Measured) -> str:
    return (
        f"| {name} | {costs['messages'] / costs['vertices']:.3f} | {costs['vertex_imbalance']:.2f} "
        f"| {costs['edge_imbalance']:.2f} | {run.seconds:.0f} | {run.total_mib:.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path)
    parser.add_argument("--parts", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, log = Path(name), Path(name, "log")
        table = args.table.absolute() if args.table else generated(folder, "web", 3_000_000)
        print(
            "| Method | Messages per vertex | Vertex imbalance | Edge imbalance | Seconds | MiB |"
        )
        print("|---|--:|--:|--:|--:|--:|")
        run = measure(partition_command(table, folder / "out", args.parts), log)
        print(row("graphpipe", graphpipe.open(folder / "out").manifest["metrics"], run), flush=True)
        run = measure([sys.executable, "-c", _PROPAGATE, table, folder, args.rounds], log)
        print(row("GraphFrames", packed_costs(table, folder / "labels", args.parts), run))


if __name__ == "__main__":
    main()
