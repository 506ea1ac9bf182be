"""Time sampled epochs on a large run, with or without a limit on memory (Linux).

python benchmarks/larger_than_memory.py DIR --make
python benchmarks/larger_than_memory.py DIR
systemd-run --scope -p MemoryMax=2G python benchmarks/larger_than_memory.py DIR
"""

import argparse
import os
import time
from pathlib import Path

import graphpipe

EDGES, WIDTH, CLASSES = 34_000_000, 768, 4


def make(output: str) -> None:
    from pyspark.sql import functions as F

    from graphpipe.commands.demo import web_edges, web_pages
    from graphpipe.spark.session import start_session

    spark = start_session()
    pages = web_pages(spark, EDGES).drop("split")
    pages = pages.withColumn("features", F.flatten(F.array_repeat("features", WIDTH // 16)))
    graph = {"edges": web_edges(spark, EDGES), "vertices": pages, "split": "train=0.01"}
    graphpipe.partition(spark, output=output, parts=8, **graph)


def train(output: str, epochs: int) -> None:
    import torch
    from torch_geometric.nn import GraphSAGE

    from graphpipe.training import NeighborLoader

    for file in Path(output).glob("shards/*/part-*/**/*.npy"):  # Or no limit would count them.
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    loader = NeighborLoader(graphpipe.open(output), [10, 10], "train", batch_size=256)
    model = GraphSAGE(WIDTH, 256, 2, CLASSES)
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(epochs):
        start, rows = time.perf_counter(), 0
        for batch in loader:
            optimizer.zero_grad()
            scores = model(batch.x, batch.edge_index)[: batch.batch_size]
            torch.nn.functional.cross_entropy(scores, batch.y).backward()
            optimizer.step()
            rows += len(batch.x)
        print(f"epoch {epoch}: {time.perf_counter() - start:.1f} s, {rows:,} rows", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--make", action="store_true", help="generate the run")
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()
    make(args.output) if args.make else train(args.output, args.epochs)
