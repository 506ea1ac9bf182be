"""Traffic and time per epoch, beside a hash cut's: python benchmarks/training.py"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
import torch.multiprocessing

import graphpipe
from graphpipe.training import FullGraph, NeighborLoader

WIDTH = 64
METHODS = {"graphpipe": {}, "hash cut": {"method": "hash", "hub_degree": "off"}}
_PREPARE = f"""
import sys, graphpipe
from graphpipe.commands.demo import web_edges, web_pages
from graphpipe.spark.session import start_session

spark, folder, edges, parts = start_session(), sys.argv[1], *map(int, sys.argv[2:])
graph = dict(edges=web_edges(spark, edges), vertices=web_pages(spark, edges), parts=parts)
for name, options in {METHODS}.items():
    graphpipe.partition(spark, output=f"{{folder}}/{{name}}", quiet=True, **graph, **options)
"""


def timed(epoch: Callable[[], int], sender: FullGraph | NeighborLoader) -> tuple[float, ...]:
    """Return the seconds, the megabytes sent by all ranks, and the edges of a warm epoch."""
    epoch()
    dist.barrier()
    start, before = time.monotonic(), sender.bytes_sent
    edges = sum(epoch() for _ in range(3))
    sums = torch.tensor([sender.bytes_sent - before, edges], dtype=torch.float64)
    dist.all_reduce(sums)
    return (time.monotonic() - start) / 3, float(sums[0]) / 3e6, float(sums[1]) / 3


def measure_run(name: str, output: Path) -> None:
    run = graphpipe.open(output)
    graph = FullGraph(run)
    x = torch.randn(len(graph.global_ids()), WIDTH, requires_grad=True)

    def full_epoch() -> int:
        graph.aggregate(graph.aggregate(x, "gcn"), "gcn").sum().backward()
        return 0

    results = {"full graph": timed(full_epoch, graph)}
    for mode in ("distributed", "shared"):
        loader = NeighborLoader(run, [10, 10], "train", mode=mode, cache=0, prefetch=0)
        epoch = lambda loader=loader: sum(batch.edge_index.shape[1] for batch in loader)  # noqa: E731
        results[f"sampled, {mode}"] = timed(epoch, loader)
    for kind, (seconds, megabytes, edges) in results.items() if dist.get_rank() == 0 else ():
        rate = f"{edges / seconds / 1e6:.1f}" if edges else ""
        print(f"| {kind} | {name} | {megabytes:.1f} | {seconds:.2f} | {rate} |", flush=True)


def rank_main(rank: int, ranks: int, folder: Path) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    for name in METHODS:
        measure_run(name, folder / name)
    dist.destroy_process_group()


def opening_cost(output: str) -> None:
    def private() -> int:
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    before, part = private(), graphpipe.open(output).part(0)
    held = [*part.csr(), part.mirrors(), part.degrees(), part.degrees(side="in")]
    for array in held:
        array.numpy().sum()  # Touch every page.
    megabytes = (private() - before) / 1e6
    print(f"A part of {len(held[1]):,} edges takes {megabytes:.1f} MB of private memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=2_000_000)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--open", metavar="DIR", help="instead, measure opening a part of this run")
    args = parser.parse_args()
    if args.open:
        return opening_cost(args.open)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-c", _PREPARE, folder, str(args.edges), str(args.ranks)], check=True
        )
        print(
            "| Epoch | Partition | MB sent | Seconds | M edges/s |\n|---|---|--:|--:|--:|",
            flush=True,
        )
        torch.multiprocessing.spawn(rank_main, (args.ranks, Path(folder)), args.ranks)


if __name__ == "__main__":
    main()
