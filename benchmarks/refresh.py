"""Time `graphpipe refresh` beside the whole job: python benchmarks/refresh.py TABLE|EDGES

Each vertex gets random float32 features, a label and a split, which all change in between.
"""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from deltalake import write_deltalake
from measure import generated, measure, partition_command, read_ends

import graphpipe


def write_vertices(table: Path, ids: np.ndarray, width: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(len(ids) * width, np.float32)
    columns = {
        "id": rng.permutation(ids),
        "features": pa.ListArray.from_arrays(np.arange(len(ids) + 1) * width, values),
        "label": rng.integers(10, size=len(ids)),
        "split": rng.choice(["train", "val", "test"], len(ids)),
    }
    write_deltalake(table, pa.table(columns), mode="overwrite")


def edge_files(run: graphpipe.Run) -> dict[tuple[str, str], object]:
    files = run.manifest["files"].items()
    return {(p, n): own for p, names in files for n, own in names.items() if n.startswith("edges/")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edges", help="a Delta table of integer ids, or a number to generate")
    parser.add_argument("--features", type=int, default=64)
    parser.add_argument("--new", type=int, default=0, help="rows for vertices that the run lacks")
    parser.add_argument("--folder", type=Path, default=Path("lake/benchmarks"))
    args = parser.parse_args()
    folder = args.folder.absolute()
    edges = generated(folder, "web", int(args.edges)) if args.edges.isdigit() else Path(args.edges)
    ids, vertices, output = np.unique(read_ends(edges)), folder / "vertices", folder / "refreshed"
    for old in (vertices, output):
        shutil.rmtree(old, ignore_errors=True)
    write_vertices(vertices, ids, args.features, 0)
    whole = measure(
        partition_command(edges, output, 32, "--vertices", vertices), folder / "job.log"
    )
    first = graphpipe.open(output)
    write_vertices(vertices, np.union1d(ids, -1 - np.arange(args.new)), args.features, 1)
    command = [sys.executable, "-m", "graphpipe", "refresh", output, "--from", "latest"]
    again = measure(command, folder / "refresh.log")
    second = graphpipe.open(output, verify=True)
    same = second.run_id != first.run_id and edge_files(second) == edge_files(first)
    print(f"{len(ids):,} vertices. The edge files have {'the old' if same else 'OTHER'} checksums.")
    for name, took, run in [("partition", whole, first), ("refresh", again, second)]:
        print(
            f"{name}: {took.seconds:.0f} s, {took.total_mib / 1024:.1f} GiB",
            run.manifest["stage_seconds"],
        )
    print(f"ratio: {again.seconds / whole.seconds:.2f}")


if __name__ == "__main__":
    main()
