"""Kipf and Welling's 2-layer GCN, trained on the whole graph.

torchrun --nproc-per-node 2 examples/train_gcn.py graphpipe-demo/output --predictions TABLE
"""

import argparse
import statistics

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import graphpipe
from graphpipe.training import FullGraph, write_results


class GCN(nn.Module):
    def __init__(self, graph: FullGraph, features: int, classes: int, hidden: int = 16) -> None:
        super().__init__()
        self.graph = graph
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(features, hidden)))
        self.second = nn.Parameter(nn.init.xavier_uniform_(torch.empty(hidden, classes)))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # Multiplying first makes the vectors that cross the network short.
        x = self.graph.aggregate(F.dropout(x, 0.5, self.training) @ self.first, "gcn").relu()
        return self.graph.aggregate(F.dropout(x, 0.5, self.training) @ self.second, "gcn")


def fit(graph: FullGraph, classes: int, epochs: int) -> torch.Tensor:
    """Return the predictions of the epoch with the lowest validation loss."""
    x, y = F.normalize(graph.features(), p=1), graph.labels()
    train, val = graph.mask("train"), graph.mask("val")
    model = GCN(graph, x.shape[1], classes).to(x.device)
    parallel = DistributedDataParallel(model)
    groups = [{"params": [model.first], "weight_decay": 5e-4}, {"params": [model.second]}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    scale = dist.get_world_size() / common.total(train.sum())  # DDP averages over ranks.
    lowest, predictions = torch.inf, y
    for _ in range(epochs):
        model.train()
        optimizer.zero_grad()
        (F.cross_entropy(parallel(x)[train], y[train], reduction="sum") * scale).backward()
        optimizer.step()
        with torch.no_grad():
            scores = model.eval()(x)
        if (loss := common.total(F.cross_entropy(scores[val], y[val], reduction="sum"))) < lowest:
            lowest, predictions = loss, scores.argmax(1)
    return predictions


def main(args: argparse.Namespace, device: torch.device) -> float:
    run = graphpipe.open(args.output)
    graph, scores = FullGraph(run, device=device), []
    for seed in range(args.seeds):
        torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())
        predictions = fit(
            graph, run.manifest["node_types"]["node"]["label"]["num_classes"], args.epochs
        )
        scores.append(common.share_true((predictions == graph.labels())[graph.mask("test")]))
        common.say(f"seed {seed}: test accuracy {scores[-1]:.1%}")
    common.say(f"mean test accuracy {statistics.mean(scores):.1%}")
    if args.predictions:
        columns = {"prediction": predictions}
        write_results(run, args.predictions, graph.global_ids(), columns, mode="overwrite")
    return statistics.mean(scores)


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=200)
    parser.add_argument("--predictions", help="a Delta table to write")
    arguments = parser.parse_args()
    with common.process_group() as device:
        main(arguments, device)
