"""Time the loader and `aggregate` on one thread: python benchmarks/sampling.py DIR ...

Each DIR is the output of a job on a plain graph. Where pyg-lib is installed, PyG's loader runs too.
"""

import argparse
import importlib.util
import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch_geometric import loader as pyg
from torch_geometric.data import Data

import graphpipe
from graphpipe.training import FullGraph, NeighborLoader
from graphpipe.training.pyg import FeatureStore, GraphStore

FANOUTS, BATCH, WIDTH, TURNS = [15, 10], 1024, 64, 7


def best_rates(ways: dict[str, Callable[[], int]], turns: int = TURNS) -> str:
    """Each way returns its edges. They take turns."""
    rates = dict.fromkeys(ways, 0.0)
    for _ in range(turns):
        for name, way in ways.items():
            start = time.perf_counter()
            rates[name] = max(rates[name], way() / (time.perf_counter() - start))
    return "".join(f"  {name} {rate / 1e6:.1f}\n" for name, rate in rates.items())


def in_memory(run: graphpipe.Run) -> Data:
    graph, features = GraphStore(run), FeatureStore(run)
    ends = graph.get_edge_index(graph.get_all_edge_attrs()[0])
    x = features.get_tensor(None, "x", None) if features.get_all_tensor_attrs() else None
    return Data(x, torch.stack(ends), num_nodes=run.num_vertices())


def loaders(run: graphpipe.Run, data: Data) -> dict[str, Callable[[], int]]:
    def epoch(loader: Iterable) -> Callable[[], int]:
        return lambda: sum(batch.edge_index.shape[1] for batch in loader)

    ways = {
        name: epoch(NeighborLoader(run, FANOUTS, batch_size=BATCH, sampler=name, prefetch=0))
        for name in ("uniform", "labor")
    }
    if importlib.util.find_spec("pyg_lib"):
        ways["PyG"] = epoch(pyg.NeighborLoader(data, FANOUTS, batch_size=BATCH, shuffle=True))
    return ways


def products(run: graphpipe.Run, data: Data) -> list[str]:
    """torch is given both matrices, with 32-bit indices, which is its fastest way."""
    graph, (count, edges) = FullGraph(run), (data.num_nodes, data.num_edges)
    x, gradient = torch.randn(count, WIDTH, requires_grad=True), torch.randn(count, WIDTH)
    warnings.filterwarnings("ignore", "Sparse")
    counts = torch.sparse_coo_tensor(data.edge_index.flip(0), torch.ones(edges), (count, count))
    matrix, transposed = (
        torch.sparse_csr_tensor(m.crow_indices().int(), m.col_indices().int(), m.values(), m.shape)
        for m in (counts.coalesce().to_sparse_csr(), counts.t().coalesce().to_sparse_csr())
    )

    def timed(work: Callable, *arguments: object) -> Callable[[], int]:
        return lambda: (work(*arguments), edges)[1]

    forward = {"torch": timed(torch.mm, matrix, x.detach())}
    backward = {"torch": timed(torch.mm, transposed, gradient)}
    for name in ("sum", "mean", "gcn"):
        forward[name] = timed(graph.aggregate, x, name)
        backward[name] = timed(torch.autograd.grad, graph.aggregate(x, name), x, gradient, True)
    return [best_rates(own, 5 * TURNS) for own in (forward, backward)]


def cold_batches(output: str) -> list[float]:
    """Time the first batches of a new process, once the run's files have left the page cache."""
    next(iter(NeighborLoader(graphpipe.open(output), [1], batch_size=1)))  # Load the kernels.
    for file in Path(output).glob("shards/*/part-*/**/*.npy"):
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    batches, seconds = (
        iter(NeighborLoader(graphpipe.open(output), FANOUTS, batch_size=BATCH, prefetch=0)),
        [],
    )
    for _ in range(20):
        start = time.perf_counter()
        next(batches)
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", nargs="+")
    parser.add_argument("--cold", action="store_true", help="instead, read from the disk (Linux)")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.cold:
        for output in args.outputs:
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                turns = pool.map(cold_batches, [output] * 3, 1)
            medians = [statistics.median(own) for own in zip(*turns, strict=True)]
            print(f"{output}, ms a batch:", " ".join(f"{own * 1e3:.0f}" for own in medians))
        return
    graphs = {name: (run := graphpipe.open(name), in_memory(run)) for name in args.outputs}
    ways = {f"{n} {way}": own for n in graphs for way, own in loaders(*graphs[n]).items()}
    print(f"Million edges a second.\nloader:\n{best_rates(ways)}", end="")
    for name, graph in graphs.items():
        print("{0} forward:\n{1}{0} backward:\n{2}".format(name, *products(*graph)), end="")


if __name__ == "__main__":
    main()
