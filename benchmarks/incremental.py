"""Night after night with --previous: python benchmarks/incremental.py [TABLE ...]

Each night replaces 1% of the edges and adds 1% new vertices. The steps run in this process,
without Spark. A TABLE is Delta or Parquet with `src` and `dst`; by default a graph is generated.
"""

import argparse
import tempfile
from pathlib import Path

import in_process
import numpy as np
from measure import generated, read_ends


def nights(table: Path, parts: int, count: int) -> None:
    ids, ends = np.unique(read_ends(table), return_inverse=True)
    graph, rng = (*ends.reshape(2, -1), len(ids)), np.random.default_rng(0)
    last = in_process.night(*graph, parts)
    for night in range(1, count + 1):
        graph = in_process.changed(*graph, rng)
        before, last = last, in_process.night(*graph, parts, last)
        if night in (1, count):
            fresh = in_process.night(*graph, parts)
            moved = last.owner[: len(before.owner)] != before.owner
            print(
                f"| {table.name} | {night} | {moved.mean():.1%} "
                f"| {last.costs['messages'] / fresh.costs['messages']:.3f} "
                f"| {max(last.costs['vertex_imbalance'], last.costs['edge_imbalance']):.3f} "
                f"| {last.passes} | {fresh.passes} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, metavar="TABLE")
    parser.add_argument("--parts", type=int, default=32)
    parser.add_argument("--nights", type=int, default=10)
    args = parser.parse_args()
    print("| Graph | Night | Moved | Messages over fresh | Imbalance | Passes | Fresh passes |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        for table in args.tables or [generated(Path(name), "web", 1_000_000)]:
            nights(table, args.parts, args.nights)


if __name__ == "__main__":
    main()
