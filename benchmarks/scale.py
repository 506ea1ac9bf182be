"""Time and memory by stage, beside a bare Spark shuffle: python benchmarks/scale.py [EDGES ...]

The shuffle reads the table, regroups it by target, sorts it and writes it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measure import generated, measure, partition_command

import graphpipe

_SHUFFLE = """
import sys
from graphpipe.spark.session import start_session

spark = start_session()
spark.conf.set("spark.sql.adaptive.enabled", True)
edges = spark.read.format("delta").load(sys.argv[1]).select("src", "dst")
edges.repartition("dst").sortWithinPartitions("dst", "src").write.parquet(sys.argv[2])
"""


def report(table: Path, folder: Path, args: argparse.Namespace) -> None:
    command = partition_command(
        table, folder / "out", args.parts, "--driver-edges", args.driver_edges
    )
    run = measure(command, folder / "log")
    manifest = graphpipe.open(folder / "out").manifest
    edges, stages = manifest["metrics"]["edges"], manifest["stage_seconds"]
    print(f"\n{edges:,} edges\n\n| Stage | Seconds | Per million | Peak MiB |\n|---|--:|--:|--:|")

    def row(name: str, seconds: float, mib: float) -> None:
        print(f"| {name} | {seconds:.0f} | {seconds / edges * 1e6:.2f} | {mib:.0f} |", flush=True)

    start = (folder / "out/shards" / manifest["run_id"] / "manifest.json").stat().st_mtime
    start -= sum(stages.values())
    for stage, seconds in stages.items():
        seen = [mib for moment, mib in run.timeline if start <= moment <= start + seconds]
        row(stage, seconds, max(seen, default=0))
        start += seconds
    row("whole job", run.seconds, run.total_mib)
    print(f"| driver's Python | | | {run.driver_mib:.0f} |", flush=True)
    if not args.no_shuffle:
        floor = measure([sys.executable, "-c", _SHUFFLE, table, folder / "floor"], folder / "log")
        row("bare shuffle", floor.seconds, floor.total_mib)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graphs", nargs="*", default=["10000000", "100000000"], metavar="EDGES|TABLE"
    )
    parser.add_argument("--shape", choices=["web", "ring", "star"], default="web")
    parser.add_argument("--parts", type=int, default=32)
    parser.add_argument("--driver-edges", type=int, default=1_000_000)
    parser.add_argument("--no-shuffle", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep tables and runs here")
    args = parser.parse_args()
    for graph in args.graphs:
        with tempfile.TemporaryDirectory() as name:
            folder = args.keep / Path(graph).name if args.keep else Path(name)
            table = (
                generated(folder, args.shape, int(graph))
                if graph.isdecimal()
                else Path(graph).absolute()
            )
            report(table, folder, args)


if __name__ == "__main__":
    main()
