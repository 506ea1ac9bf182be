"""Predict whom a user answers next, from the past alone, beside ranking by popularity.

torchrun --nproc-per-node 2 examples/train_temporal.py OUTPUT --edge-type user__answers__user

The run has one node type, and edges with times and a time split, as in conf/mathoverflow.yaml.
"""

import argparse

import common
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import graphpipe
from graphpipe.training import Batch, FullGraph, LinkLoader, rank_sampled


class Recent(nn.Module):
    """A vertex is its latest events: their kinds, their ages, and if they were with the source."""

    def __init__(self, kinds: int, width: int = 32) -> None:
        super().__init__()
        self.events = nn.ModuleList(nn.Linear(2, width) for _ in range(kinds))
        self.pair = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch: Batch) -> torch.Tensor:
        (subgraph,), (sources, targets) = batch.batch_dict.values(), batch.edge_label_index
        h = torch.zeros(len(subgraph), self.events[0].out_features, device=subgraph.device)
        for linear, (kind, (others, own)) in zip(
            self.events, batch.edge_index_dict.items(), strict=True
        ):
            age = (batch.seed_time[subgraph[own]] - batch.edge_time_dict[kind]).float().log()
            is_source = others == sources[subgraph[own]]
            h = h.index_add(0, own, linear(torch.stack([age / 3 - 9, is_source], 1)).relu())
        h = h.log1p()
        return self.pair(torch.cat([h[sources], h[targets]], 1))[:, 0]


def main(args: argparse.Namespace, device: torch.device) -> tuple[dict, dict]:
    run, found = graphpipe.open(args.output), []
    graph = FullGraph(run, device=device)
    popularity = torch.zeros(run.num_vertices(), dtype=torch.int64, device=device)
    popularity[graph.global_ids()] = graph.degrees(args.edge_type, side="in")  # Training edges.
    popularity = common.total(popularity)

    def loader(split: str, fanout: int, negatives: int, seed: int = 0) -> LinkLoader:
        options = {"edge_type": args.edge_type, "mode": "distributed", "device": device}
        options |= {"temporal": "last", "negatives": negatives, "batch_size": 256, "seed": seed}
        return LinkLoader(run, [fanout], split, **options)

    def popular(batch: Batch) -> torch.Tensor:
        return popularity[batch.n_id_dict[run.node_types[0]][batch.edge_label_index[1]]]

    baseline = rank_sampled(loader("test", 0, 100), popular)
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        model = Recent(len(run.edge_types)).to(device)
        parallel, train = DistributedDataParallel(model), loader("train", 5, 10, seed)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        for _ in range(args.epochs):
            for batch in train:
                optimizer.zero_grad()
                scores = parallel(batch).view(11, batch.batch_size)
                F.log_softmax(scores, 0)[0].sum().div(-max(batch.batch_size, 1)).backward()
                optimizer.step()
        found.append(rank_sampled(loader("test", 5, 100), model))
    return common.compare(found, baseline, ["mrr", "hits@10"]), baseline


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=1)
    parser.add_argument("--edge-type", default="user__answers__user")
    arguments = parser.parse_args()
    with common.process_group() as device:
        main(arguments, device)
