"""GraphSAGE from PyG's layers, on sampled batches. Each rank reads only its own parts.

torchrun --nproc-per-node 2 examples/train_sage.py graphpipe-demo/output --predictions TABLE
"""

import argparse
import copy
import statistics

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.nn import SAGEConv

import graphpipe
from graphpipe.training import Batch, NeighborLoader, write_results


class SAGE(nn.Module):
    def __init__(self, features: int, classes: int, hidden: int = 64) -> None:
        super().__init__()
        self.first, self.second = SAGEConv(features, hidden), SAGEConv(hidden, classes)

    def forward(self, batch: Batch) -> torch.Tensor:
        x = self.first(F.normalize(batch.x), batch.edge_index).relu()
        return self.second(F.dropout(x, 0.5, self.training), batch.edge_index)[: batch.batch_size]


@torch.no_grad()
def predict(model: SAGE, loader: NeighborLoader) -> list[torch.Tensor]:
    """Return the seeds' global ids, predictions and labels."""
    rows = [(b.n_id[: b.batch_size], model.eval()(b).argmax(1), b.y) for b in loader]
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def accuracy(model: SAGE, loader: NeighborLoader) -> float:
    _, predictions, labels = predict(model, loader)
    return common.share_true(predictions == labels)


def fit(model: SAGE, train: NeighborLoader, val: NeighborLoader, epochs: int) -> SAGE:
    """Return the model of the epoch with the best validation accuracy."""
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    best, kept = -1.0, model
    for _ in range(epochs):
        model.train()
        for batch in train:
            optimizer.zero_grad()
            loss = F.cross_entropy(parallel(batch), batch.y, reduction="sum")
            (loss / max(batch.batch_size, 1)).backward()
            optimizer.step()
        if (score := accuracy(model, val)) > best:
            best, kept = score, copy.deepcopy(model)
    return kept


def main(args: argparse.Namespace, device: torch.device) -> float:
    run, scores = graphpipe.open(args.output), []
    options = {"mode": "distributed", "device": device}
    val, test, everyone = (
        NeighborLoader(run, [25, 25], s, **options) for s in ("val", "test", None)
    )
    for seed in range(args.seeds):
        torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())
        train = NeighborLoader(
            run, [10, 10], "train", batch_size=128, seed=seed, sampler=args.sampler, **options
        )
        classes = run.manifest["node_types"]["node"]["label"]["num_classes"]
        model = fit(SAGE(next(iter(train)).x.shape[1], classes).to(device), train, val, args.epochs)
        scores.append(accuracy(model, test))
        common.say(f"seed {seed}: test accuracy {scores[-1]:.1%}")
    common.say(f"mean test accuracy {statistics.mean(scores):.1%}")
    if args.predictions:
        ids, predictions, _ = predict(model, everyone)
        write_results(run, args.predictions, ids, {"prediction": predictions}, mode="overwrite")
    return statistics.mean(scores)


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=40)
    parser.add_argument("--predictions", help="a Delta table to write")
    parser.add_argument("--sampler", choices=["uniform", "labor"], default="uniform")
    arguments = parser.parse_args()
    with common.process_group() as device:
        main(arguments, device)
