"""Time and memory by stage, beside a shuffle and METIS: python benchmarks/scale.py [EDGES ...]

The shuffle reads the table, regroups it by target, sorts it and writes it. METIS gets the table
as a symmetric graph, in one process that writes nothing; it needs integer ids. Other options go
to the job.
"""

import argparse
import contextlib
import csv
import dataclasses
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from measure import Measured, folder_bytes, generated, measure, partition_command
from replay import replay, submit_arguments
from seaweed import serving

import graphpipe
from graphpipe.report.estimate import Estimate, Job

_VALUES = re.compile(r"/features/|/(label|time)\.npy")
_SHUFFLE = """
import sys
from graphpipe.spark.session import start_session

spark = start_session()
spark.conf.set("spark.sql.adaptive.enabled", True)
edges = spark.read.format("delta").load(sys.argv[1]).select("src", "dst")
edges.repartition("dst").sortWithinPartitions("dst", "src").write.parquet(sys.argv[2])
"""
_METIS = """
import sys
import numpy as np, pyarrow as pa, pymetis, scipy.sparse
from deltalake import DeltaTable

src, dst = DeltaTable(sys.argv[1]).to_pyarrow_dataset().to_table(["src", "dst"]).columns
ids = pa.concat_arrays([*src.chunks, *dst.chunks]).dictionary_encode()
count, ends = len(ids.dictionary), ids.indices.to_numpy().reshape(2, -1)
ends = ends[:, ends[0] != ends[1]]
graph = scipy.sparse.csr_array((np.ones(ends.shape[1], bool), tuple(ends)), (count, count))
graph = graph + graph.T
adjacency = pymetis.CSRAdjacency(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
del src, dst, ids, ends, graph
pa.default_memory_pool().release_unused()
pymetis.part_graph(int(sys.argv[2]), adjacency, recursive=False)
"""


def run_job(table: Path, folder: Path, args: argparse.Namespace) -> Measured:
    command = partition_command(table, folder / "out", args.parts, *args.options)
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if args.cores:
            given = {"PYSPARK_SUBMIT_ARGS": submit_arguments(folder, args.cores)}
            stack.enter_context(mock.patch.dict(os.environ, given))
        if args.store:
            data = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            os.environ.update(stack.enter_context(serving(data)).variables)
            command += ["--work-dir", "s3://lake/work"]
        return measure(command, folder / "log")


def record(file: Path, name: str, manifest: dict, run: Measured, cores: int | None) -> None:
    """Add a row for costs.py. A run that stands for other `cores` says nothing of their memory."""
    metrics, settings = manifest["metrics"], manifest["settings"]
    files = [item for part in manifest["files"].values() for item in part.items()]
    requests = sum(stage["requests"] for stage in manifest["stage_costs"].values())
    requests = requests if metrics["passes"] else None  # The driver cut it in memory.
    job = Job(
        edges=metrics["edges"],
        vertices=metrics["vertices"],
        feature_bytes=sum(known["size"] for path, known in files if _VALUES.search(path)),
        cores=cores or os.cpu_count(),
        block_edges=settings["block_edges"],
        driver_edges=settings["driver_edges"],
    )
    costs = Estimate(
        round(run.seconds),
        None if cores else round(run.total_mib * 2**20),
        run.disk_bytes,
        requests,
    )
    row = {"graph": name, **dataclasses.asdict(job), **costs._asdict()}
    with file.open("a") as rows:
        writer = csv.writer(rows, lineterminator="\n")
        writer.writerows([row.values()] if rows.tell() else [row, row.values()])


def report(table: Path, folder: Path, args: argparse.Namespace) -> None:
    output, log = folder / "out", folder / "log"
    run = as_recorded = run_job(table, folder, args)
    if args.cores:
        serial, work, seconds = replay(folder, run.seconds, args.cores)
        print(
            f"{seconds:.0f} s on {args.cores} cores: {serial:.0f} s serial, {work:.0f} s of tasks"
        )
        as_recorded = run._replace(seconds=seconds)
    manifest = graphpipe.open(output).manifest
    if args.record:
        record(args.record, table.name, manifest, as_recorded, args.cores)
    edges, stages = manifest["metrics"]["edges"], manifest["stage_seconds"]
    print(f"\n{edges:,} edges\n\n| Stage | Seconds | Per million | Peak MiB |\n|---|--:|--:|--:|")

    def row(name: str, seconds: float, mib: float) -> None:
        print(f"| {name} | {seconds:.0f} | {seconds / edges * 1e6:.2f} | {mib:.0f} |", flush=True)

    start = (output / "shards" / manifest["run_id"] / "manifest.json").stat().st_mtime
    start -= sum(stages.values())
    for stage, seconds in stages.items():
        seen = [mib for moment, mib in run.timeline if start <= moment <= start + seconds]
        row(stage, seconds, max(seen, default=0))
        start += seconds
    row("whole job", run.seconds, run.total_mib)
    print(f"| driver's Python | | | {run.driver_mib:.0f} |", flush=True)
    others = {
        "bare shuffle": [_SHUFFLE, table, folder / "floor"],
        "METIS": [_METIS, table, args.parts],
    }
    for name, arguments in others.items() if not args.alone else ():
        other = measure([sys.executable, "-c", *arguments], log)
        row(name, other.seconds, other.total_mib)
    work, kept = run.disk_bytes / edges, folder_bytes(output) / edges
    print(f"\nBytes per edge: {work:.0f} on the disk at its peak, {kept:.1f} in the output.")
    print(manifest["metrics"], manifest["stage_costs"], sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "graphs", nargs="*", default=["10000000", "100000000"], metavar="EDGES|TABLE"
    )
    parser.add_argument("--shape", choices=["web", "ring", "star"], default="web")
    parser.add_argument("--parts", type=int, default=32)
    parser.add_argument("--store", action="store_true", help="put the work folder on SeaweedFS")
    parser.add_argument("--cores", type=int, help="make the tasks of a cluster, and replay them")
    parser.add_argument("--record", type=Path, metavar="CSV", help="add the runs, for costs.py")
    parser.add_argument("--alone", action="store_true", help="leave out the shuffle and METIS")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep tables and runs here")
    args, options = parser.parse_known_args()
    args.options = options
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
