"""Time `recommend`, exact and through its index, beside the bare matrix products.

python benchmarks/recommending.py DIR --make
torchrun --nproc-per-node 2 examples/train_links.py DIR --width 64 --embeddings DIR/rows
torchrun --nproc-per-node 2 benchmarks/recommending.py DIR
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from deltalake import DeltaTable, write_deltalake

import graphpipe
from graphpipe.training import FullGraph, recommend

USERS, ITEMS, EDGES, TOPICS = 100_000, 1_000_000, 4_000_000, 1000
LIKES = "user__likes__item"


def make(output: str) -> None:
    """Every item has an edge. Others go to the best-known of a user's topics (80%), or of all."""
    from graphpipe.spark.session import start_session

    rng = np.random.default_rng(0)
    users, tastes = rng.integers(USERS, size=EDGES), rng.integers(TOPICS, size=(USERS, 3))
    topics = tastes[users, rng.integers(3, size=EDGES)]
    items = (rng.random(EDGES) ** 3 * (ITEMS // TOPICS)).astype(int) * TOPICS + topics
    items = np.where(rng.random(EDGES) < 0.8, items, (ITEMS ** rng.random(EDGES)).astype(int))
    by_topic, first = np.argsort(tastes[:, 0]), np.arange(ITEMS)
    items[first] = first
    users[first] = by_topic[first % TOPICS * (USERS // TOPICS) + first // TOPICS % 100]
    write_deltalake(table := f"{output}/edges", pa.table({"src": users, "dst": items}))
    edges = [{"type": LIKES.split("__"), "table": table, "reverse": "liked_by"}]
    graphpipe.partition(start_session(), output=output, edges=edges, parts=4)


def learnt(run: graphpipe.Run, folder: str) -> list[torch.Tensor]:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from train_links import Model

    model = Model(run, None, 64, torch.device("cpu"))
    for name, table in model.tables.items():
        table.load(f"{folder}/{name}")
    with torch.no_grad():
        return model.rows(FullGraph(run))


def timed(title: str, work: Callable[[], object]) -> None:
    Path("/proc/self/clear_refs").write_text("5")  # The peak counts from here (Linux).
    dist.barrier()
    start, result = time.perf_counter(), work()
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    dist.all_reduce(most := torch.tensor(peak), dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        print(f"{title}: {time.perf_counter() - start:.1f} s, {most / 2**20:.2f} GiB, {result}")


def products(items: torch.Tensor) -> None:
    """In tiles that stay in the cache."""
    users, room = torch.randn(1024, items.shape[1]), torch.empty(1024, 1024)
    for _ in range(round(USERS / 1024)):
        for tile in items[: len(items) // 1024 * 1024].split(1024):
            torch.mm(users, tile.T, out=room)


def main(output: str) -> None:
    dist.init_process_group("gloo")
    run = graphpipe.open(output)
    rows = learnt(run, f"{output}/rows")
    timed("index", lambda: recommend(run, *rows, f"{output}/near", edge_type=LIKES, recall=0.95))
    timed("products", lambda: products(rows[1]))
    timed("exact", lambda: recommend(run, *rows, f"{output}/exact", edge_type=LIKES))
    if dist.get_rank() == 0:
        near, exact = (DeltaTable(f"{output}/{n}").to_pyarrow_table() for n in ("near", "exact"))
        print(f"recall {len(exact.join(near, ['src', 'dst'], None, 'left semi')) / len(exact):.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--make", action="store_true", help="generate the graph, and cut it")
    args = parser.parse_args()
    (make if args.make else main)(args.output)
