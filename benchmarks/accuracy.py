"""What the options that change batches cost in accuracy, beside plain sampling.

torchrun --nproc-per-node 4 benchmarks/accuracy.py DIR ...

A plain graph trains GraphSAGE to classify. Any other needs `user__likes__item` with a reverse,
and trains embeddings to recommend. Testing is the same for both ways of training.
"""

import argparse
import statistics

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch_geometric.nn import GraphSAGE

import graphpipe
from graphpipe.training import Embedding, FullGraph, LinkLoader, NeighborLoader, rank_all

LIKES, LIKED = "user__likes__item", "item__liked_by__user"
TESTED_USERS = 8
"""One in so many."""


def accuracy(run: graphpipe.Run, seed: int, fast: bool) -> float:
    options = {"sampler": "labor", "merge_leaves": True} if fast else {}
    train = NeighborLoader(run, [10, 10], "train", mode="distributed", seed=seed, **options)
    (test,) = NeighborLoader(run, [-1, -1], "test", mode="distributed")
    torch.manual_seed(seed)
    classes = run.manifest["node_types"]["node"]["label"]["num_classes"]
    model = GraphSAGE(test.x.shape[1], 64, 2, classes, dropout=0.5)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for batch in (batch for _ in range(40) for batch in train):
        optimizer.zero_grad()
        F.cross_entropy(parallel(batch.x, batch.edge_index)[: batch.batch_size], batch.y).backward()
        optimizer.step()
    right = model.eval()(test.x, test.edge_index)[: test.batch_size].argmax(1) == test.y
    dist.all_reduce(counts := torch.tensor([right.sum(), len(right)]))
    return float(counts[0] / counts[1])


def recall(run: graphpipe.Run, seed: int, fast: bool) -> float:
    options = {"sampler": "labor", "shared_negatives": 64} if fast else {}
    options |= {"edge_type": LIKES, "negatives": 4, "mode": "distributed", "seed": seed}
    loader = LinkLoader(run, [10], "train", batch_size=256, **options)
    tables = {name: Embedding(run, 64, name, std=0.05, seed=seed) for name in ("user", "item")}
    optimizer = torch.optim.Adagrad([table.weight for table in tables.values()], lr=0.1)
    for batch in (batch for _ in range(2) for batch in loader):
        optimizer.zero_grad()
        x, h = {name: table(batch.n_id_dict[name]) for name, table in tables.items()}, []
        for (src, _, dst), (sources, targets) in sorted(batch.edge_index_dict.items()):
            shares = targets.bincount()[targets, None]
            h.append(x[dst].index_add(0, targets, x[src].index_select(0, sources) / shares))
        users, items = map(F.embedding, batch.edge_label_index, h)
        (-(users * items).sum(1).view(5, -1).log_softmax(0)[0].mean()).backward()
        optimizer.step()
    graph, (users, items) = FullGraph(run), (table.weight.data for table in tables.values())
    rows = (
        users + graph.aggregate(items, "mean", LIKED),
        items + graph.aggregate(users, "mean", LIKES),
    )
    links = graph.edges(LIKES, split="test")
    links = links[:, links[0] % TESTED_USERS == 0]
    return rank_all(run, *rows, links, edge_type=LIKES, exclude=["train"])["recall@20"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    for output in args.outputs:
        run = graphpipe.open(output)
        measure = recall if "user" in run.node_types else accuracy
        for fast in (False, True):
            found = [measure(run, seed, fast) for seed in range(args.seeds)]
            if dist.get_rank() == 0:
                way, each = "options" if fast else "plain", " ".join(f"{x:.3f}" for x in found)
                print(f"{output}, {way}: {statistics.mean(found):.4f} ({each})", flush=True)
    dist.destroy_process_group()
