"""Predict held-out links of a typed graph, beside ranking targets by their popularity.

torchrun --nproc-per-node 2 examples/train_links.py OUTPUT --edge-type user__rates__movie

The edge type needs the splits `train` and `test`, and a reverse.
"""

import argparse
import warnings

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import HeteroConv, SAGEConv

import graphpipe
from graphpipe.training import Batch, FullGraph, LinkLoader


class Recommender(nn.Module):
    """An embedding for each vertex, one round of neighbours, and a dot product."""

    def __init__(
        self, sizes: dict[str, int], edge_types: list, ends: list[str], width: int = 32
    ) -> None:
        super().__init__()
        self.ends = ends
        self.embeddings = nn.ModuleDict({name: nn.Embedding(n, width) for name, n in sizes.items()})
        for embedding in self.embeddings.values():
            nn.init.normal_(embedding.weight, std=0.1)
        warnings.filterwarnings("ignore", "There exist node types")  # Only the ends are updated.
        self.layer = HeteroConv(
            {e: SAGEConv((width, width), width) for e in edge_types if e[2] in ends}
        )

    def forward(self, batch: Batch) -> torch.Tensor:
        x = {name: self.embeddings[name](ids) for name, ids in batch.n_id_dict.items()}
        h = self.layer(x, batch.edge_index_dict)
        sources, targets = (
            h[end][i] for end, i in zip(self.ends, batch.edge_label_index, strict=True)
        )
        return (sources * targets).sum(1)


def auc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    """Return how often a link outscores a negative, over all ranks; a tie counts half."""
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, (scores.cpu().double(), labels.cpu()))
    scores, labels = (torch.cat(column) for column in zip(*gathered, strict=True))
    links, negatives = scores[labels == 1], scores[labels == 0].sort().values
    below = sum(torch.searchsorted(negatives, links, right=right) for right in (False, True))
    return float(below.sum() / 2 / len(links) / len(negatives))


def main(args: argparse.Namespace, device: torch.device) -> tuple[float, float]:
    run, (src, _, dst) = graphpipe.open(args.output), args.edge_type.split("__")
    graph = FullGraph(run, device=device)
    popularity = torch.zeros(run.num_vertices(dst), dtype=torch.int64, device=device)
    popularity[graph.global_ids(dst)] = graph.degrees(args.edge_type, side="in")  # Training edges.
    popularity = common.total(popularity)
    options = {"edge_type": args.edge_type, "mode": "distributed", "device": device}
    sizes = {name: run.num_vertices(name) for name in run.node_types}
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        model = Recommender(sizes, run.edge_types, [src, dst]).to(device)
        parallel = DistributedDataParallel(model, find_unused_parameters=True)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
        train = LinkLoader(run, [20], "train", batch_size=1024, seed=seed, **options)
        for _ in range(args.epochs):
            for batch in train:
                optimizer.zero_grad()
                loss = F.binary_cross_entropy_with_logits(
                    parallel(batch), batch.edge_label, reduction="sum"
                )
                (loss / max(batch.batch_size, 1)).backward()
                optimizer.step()
        with torch.no_grad():
            rows = [
                (model(b), popularity[b.n_id_dict[dst][b.edge_label_index[1]]], b.edge_label)
                for b in LinkLoader(run, [50], "test", batch_size=4096, seed=seed, **options)
            ]
        scores, popular, labels = (torch.cat(column) for column in zip(*rows, strict=True))
        result = auc(scores, labels), auc(popular, labels)
        common.say(f"seed {seed}: held-out AUC {result[0]:.3f}; by popularity {result[1]:.3f}")
    return result


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=4)
    parser.add_argument("--edge-type", default="user__rates__movie")
    arguments = parser.parse_args()
    with common.process_group() as device:
        main(arguments, device)
