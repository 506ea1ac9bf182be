"""Partition quality beside other tools: python benchmarks/quality.py [TABLE:PARTS ...]

A TABLE is Delta or Parquet with integer `src` and `dst`; by default a graph is generated. Each is
made simple and symmetric, and its ids are shuffled. graphpipe's steps run in this process,
without Spark. Needs gpmetis, and the `bench` extra.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import in_process
import kaminpar
import numpy as np
from measure import generated, read_ends
from plots import plot_quality

from graphpipe.partitioner.hubs import automatic_hub_degree


def simple_graph(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return sources and targets, sorted by target."""
    ends = read_ends(path)
    ids, codes = np.unique(ends[:, ends[0] != ends[1]], return_inverse=True)
    src, dst = in_process.both_ways(
        *np.random.default_rng(0).permutation(len(ids))[codes].reshape(2, -1)
    )
    keys = np.unique(dst * len(ids) + src)
    return keys % len(ids), keys // len(ids)


def write_metis(file: Path, src: np.ndarray, dst: np.ndarray, weights: np.ndarray) -> None:
    with file.open("w") as out:
        print(len(weights), len(src) // 2, "010", *([2] if weights.shape[1] == 2 else []), file=out)
        for own, row in zip(
            weights, np.split(src + 1, np.cumsum(np.bincount(dst))[:-1]), strict=True
        ):
            out.write(" ".join(map(str, [*own.tolist(), *row.tolist()])) + "\n")


def others(
    src: np.ndarray, dst: np.ndarray, parts: int, folder: Path
) -> Iterator[tuple[str, np.ndarray]]:
    """METIS balances vertices and edges. KaMinPar can balance one thing, so it gets their sum."""
    degrees, file = np.bincount(dst), folder / "graph"
    write_metis(file, src, dst, np.column_stack([np.ones_like(degrees), degrees]))
    for name, objective in (("METIS", "cut"), ("METIS, volume", "vol")):
        command = ["gpmetis", "-ufactor=50", "-seed=1", f"-objtype={objective}", file, str(parts)]
        subprocess.run(command, check=True, capture_output=True)
        yield name, np.loadtxt(f"{file}.part.{parts}", np.int64)
    write_metis(file, src, dst, (degrees + round(degrees.mean()))[:, None])
    graph = kaminpar.load_graph(str(file), kaminpar.GraphFileFormat.METIS)
    solver = kaminpar.KaMinPar(1, kaminpar.default_context())
    yield "KaMinPar", np.array(solver.compute_partition(graph, parts, 0.05), np.int64)


def compare(src: np.ndarray, dst: np.ndarray, parts: int, folder: Path) -> dict[str, dict]:
    count, results = int(dst[-1]) + 1, {}
    for name, owner in others(src, dst, parts, folder):
        results[name] = in_process.costs(src, dst, owner, owner[dst], parts)
        if name == "METIS":
            degrees = np.bincount(dst)
            hub = degrees > automatic_hub_degree(*np.unique(degrees, return_counts=True))
            moves = hub[dst] & (degrees[src] * count + src < degrees[dst] * count + dst)
            stored = np.where(moves, owner[src], owner[dst])
            results["METIS, hubs split"] = in_process.costs(src, dst, owner, stored, parts)
    ours = {
        "hash": {"method": "hash", "hub_degree": "off"},
        "greedy": {"method": "greedy", "hub_degree": "off", "driver_edges": len(src)},
        "graphpipe": {"driver_edges": len(src) // 10},
    }
    return results | {
        name: in_process.outcome(src, dst, count, parts, **o)[1] for name, o in ours.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="TABLE:PARTS")
    parser.add_argument("--plot", type=Path, help="an image to write")
    args, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name:
        for case in args.cases or [f"{generated(Path(name), 'web', 1_000_000)}:32"]:
            table, parts = case.rsplit(":", 1)
            src, dst = simple_graph(Path(table))
            costs = compare(src, dst, int(parts), Path(name))
            if not results:
                print(f"| Graph, parts | {' | '.join(costs)} |\n|---|{'--:|' * len(costs)}")
            title = f"{Path(table).name}, {parts}"
            results[title] = {method: c["messages"] / (dst[-1] + 1) for method, c in costs.items()}
            worst = [max(c["vertex_imbalance"], c["edge_imbalance"]) for c in costs.values()]
            cells = [
                f"{m:.2f} ({w:.2f})" for m, w in zip(results[title].values(), worst, strict=True)
            ]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
    if args.plot:
        plot_quality(results, args.plot)


if __name__ == "__main__":
    main()
