"""Recommend with learnt embeddings, beside ranking the targets by their popularity.

torchrun --nproc-per-node 2 examples/train_links.py OUTPUT --edge-type user__rates__movie

The edge type needs the splits `train` and `test`, and a reverse, as in conf/movielens.yaml.
"""

import argparse

import common
import torch
import torch.nn.functional as F
from torch_geometric.utils import scatter

import graphpipe
from graphpipe.training import Batch, Embedding, FullGraph, LinkLoader, infer, rank_all


def layer(x: dict[str, torch.Tensor], batch: Batch) -> dict[str, torch.Tensor]:
    """Add to each vertex's row the mean of its neighbours' of each kind."""
    h = dict(x)
    for (src, _, dst), (sources, targets) in batch.edge_index_dict.items():
        h[dst] = h[dst] + scatter(x[src][sources], targets, 0, len(x[dst]), "mean")
    return h


def fit(loader: LinkLoader, tables: dict[str, Embedding], epochs: int) -> None:
    """Teach each link to outscore its negatives."""
    optimizer = torch.optim.SparseAdam([own.weight for own in tables.values()], lr=0.01)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            h = layer({name: tables[name](ids) for name, ids in batch.n_id_dict.items()}, batch)
            (src, _, dst), (sources, targets) = batch.seed_type, batch.edge_label_index
            scores = (h[src][sources] * h[dst][targets]).sum(1).view(-1, max(batch.batch_size, 1))
            F.log_softmax(scores, 0)[:1].sum().div(-max(batch.batch_size, 1)).backward()
            optimizer.step()


def main(args: argparse.Namespace, device: torch.device) -> tuple[dict, dict]:
    run, (src, _, dst) = graphpipe.open(args.output), args.edge_type.split("__")
    graph, found = FullGraph(run, device=device), []
    popularity = graph.degrees(args.edge_type, side="in")[:, None]  # Among the training edges.
    anyone = torch.ones(len(graph.global_ids(src)), 1)
    baseline = rank_all(run, anyone, popularity, "test", edge_type=args.edge_type)
    options = {"edge_type": args.edge_type, "mode": "distributed", "device": device}
    for seed in range(args.seeds):
        tables = {
            n: Embedding(run, 64, n, std=0.05, seed=seed, device=device) for n in run.node_types
        }
        loader = LinkLoader(run, [10], "train", negatives=8, seed=seed, **options)
        fit(loader, tables, args.epochs)
        rows = {name: own.weight for name, own in tables.items()}
        _, h = infer(run, [lambda batch: layer(batch.x_dict, batch)], rows, device=device)
        found.append(rank_all(run, h[src], h[dst], "test", edge_type=args.edge_type))
    for name, own in tables.items() if args.embeddings else ():
        own.save(f"{args.embeddings}/{name}")
    return common.compare(found, baseline, ["recall@20", "mrr"]), baseline


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=5)
    parser.add_argument("--edge-type", default="user__rates__movie")
    parser.add_argument("--embeddings", help="a folder for a Delta table of each node type")
    arguments = parser.parse_args()
    with common.process_group() as device:
        main(arguments, device)
