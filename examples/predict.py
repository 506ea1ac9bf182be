"""Predict a label for each row of a task, from the rows of a database that came before it.

torchrun --nproc-per-node 2 examples/predict.py OUTPUT TASK --node-type driver --id driverId \\
    --time date

The run is made with conf/formula1.yaml. A label of integers must be 0 or 1, and is judged by AUROC.
Any other is judged by the mean absolute error.
"""

import argparse
import copy
import itertools
import statistics

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

import graphpipe
from graphpipe.training import Batch, NeighborLoader, Task

WIDTH, FANOUTS, DAY = 64, [12, 1], 86_400e6
LEAST_STEPS = 24
"""An epoch goes through a small task several times."""
HALF_LIFE, LEAST_ROWS = 0.2, 2000
"""The world drifts, so a row's weight halves in this share of training's time, or so many rows'."""
RECENT = get_ema_multi_avg_fn(0.97)
"""The model that predicts has a mean of the latest steps' weights, which varies less."""


class Encoder(nn.Module):
    """Turn a row into a vector: its numbers, its categories, and its age.

    That counts from the `latest` row that the seed sees, so it means the same if the data is stale.
    """

    def __init__(self, run: graphpipe.Run, name: str) -> None:
        super().__init__()
        counts, self.name = run.num_categories(name), name
        self.codes = nn.ModuleList(nn.Embedding(count, 2) for count in counts)
        width = run.num_features(name) + len(counts) + 1
        self.net = nn.Sequential(nn.Linear(width, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU())

    def forward(self, batch: Batch, latest: torch.Tensor) -> torch.Tensor:
        now = latest[batch.batch_dict[self.name]]
        days = (now - batch.node_time_dict.get(self.name, now)).clamp(min=0) / DAY
        columns = [(days[:, None] / 100).clamp(max=4)]
        if self.name in batch.x_dict:
            columns.append(batch.numbers(self.name).asinh())
            codes = zip(self.codes, batch.categories(self.name).T, strict=True)
            columns += [table(column) for table, column in codes]
        return self.net(torch.cat(columns, 1))


class Model(nn.Module):
    """GraphSAGE with sums, and a matrix for each edge type in each hop."""

    def __init__(self, run: graphpipe.Run) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(Encoder(run, name) for name in run.node_types)
        self.hops = nn.ParameterList(
            torch.randn(len(run.edge_types), WIDTH, WIDTH) / WIDTH for _ in FANOUTS
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, batch: Batch) -> torch.Tensor:
        latest = torch.zeros_like(batch.seed_time) - 2**62
        for name, times in batch.node_time_dict.items():
            latest.scatter_reduce_(0, batch.batch_dict[name], times, "amax")
        h = {encoder.name: encoder(batch, latest) for encoder in self.encoders}
        for hop in reversed(range(len(FANOUTS))):  # From the leaves to the seeds.
            sums = dict(h)
            for matrix, (kind, edges) in zip(
                self.hops[hop], batch.edge_index_dict.items(), strict=True
            ):
                sources, targets = edges.split(batch.num_sampled_edges_dict[kind], 1)[hop]
                messages = h[kind[0]].index_select(0, sources) @ matrix / FANOUTS[hop] ** 0.5
                sums[kind[2]] = sums[kind[2]].index_add(0, targets, messages)
            h = {name: rows.relu() for name, rows in sums.items()} if hop else sums
        return self.head(h[batch.seed_type][: batch.batch_size])[:, 0]


@torch.no_grad()
def predict(model: nn.Module, batches: list[Batch], scale: float) -> list[torch.Tensor]:
    """Return the rows' numbers, predictions and labels."""
    rows = [(batch.input_id, model(batch) * scale, batch.y) for batch in batches]
    return [torch.cat(column).cpu() for column in zip(*rows, strict=True)]


def judged(rows: list[torch.Tensor]) -> float:
    """Return the AUROC, or the mean absolute error below 0, over all ranks."""
    dist.all_gather_object(everyone := [None] * dist.get_world_size(), rows)
    _, scores, labels = map(torch.cat, zip(*everyone, strict=True))
    if labels.is_floating_point():
        return -float((scores - labels).abs().mean())
    others, true = scores[labels == 0].sort().values, scores[labels == 1]
    below = torch.searchsorted(others, true) + torch.searchsorted(others, true, right=True)
    return float(below.double().mean()) / 2 / len(others)


def main(args: argparse.Namespace, device: torch.device) -> float:
    run, found = graphpipe.open(args.output), []
    task = Task(run, args.task, args.node_type, args.id, args.time)
    options = {"temporal": "last", "batch_size": 128, "mode": "distributed", "device": device}
    train = NeighborLoader(run, FANOUTS, task["train"], **options)
    val, test = (list(NeighborLoader(run, FANOUTS, task[n], **options)) for n in ("val", "test"))
    bare = [(b.seed_time, b.y) for b in NeighborLoader(run, [], task["train"], **options)]
    times, labels = map(torch.cat, zip(*bare, strict=True))
    dist.all_reduce(bounds := torch.stack([-times.min(), times.max()]), dist.ReduceOp.MAX)
    share = max(HALF_LIFE, LEAST_ROWS / int(common.total(labels.new_tensor(len(labels)))))
    last, half_life = bounds[1], share * bounds.sum().clamp(min=1)
    is_number = labels.is_floating_point()
    scale = float(common.total(labels.abs().mean())) / dist.get_world_size() if is_number else 1
    loss = F.l1_loss if is_number else F.binary_cross_entropy_with_logits
    for seed in range(args.seeds):
        torch.manual_seed(seed)
        model, best = Model(run).to(device), -torch.inf
        parallel, mean = DistributedDataParallel(model), AveragedModel(model, multi_avg_fn=RECENT)
        optimizer = torch.optim.AdamW(model.parameters(), 0.003, weight_decay=1.0)
        batches = (batch for _ in itertools.count() for batch in train)
        for _ in range(args.epochs):
            for batch in itertools.islice(batches, max(len(train), LEAST_STEPS)):
                optimizer.zero_grad()
                weights = 0.5 ** ((last - batch.seed_time) / half_life)
                (loss(parallel(batch), batch.y / scale, reduction="none") @ weights).backward()
                optimizer.step()
                mean.update_parameters(model)
            if (score := judged(predict(mean, val, scale))) > best:
                best, kept = score, copy.deepcopy(mean)
        found.append(abs(judged(rows := predict(kept, test, scale))))
        common.say(f"seed {seed}: val {abs(best):.3f}, test {found[-1]:.3f}")
    common.say(f"mean {'absolute error' if is_number else 'AUROC'} {statistics.mean(found):.3f}")
    if args.predictions:
        predictions = rows[1] if is_number else rows[1].sigmoid()
        task.write(args.predictions, rows[0], {"prediction": predictions}, mode="overwrite")
    return statistics.mean(found)


if __name__ == "__main__":
    parser = common.parser(__doc__, epochs=12)
    parser.add_argument("task", help="a Delta table with the splits train, val and test")
    parser.add_argument("--node-type")
    parser.add_argument("--id", default="id")
    parser.add_argument("--time", default="time")
    parser.add_argument("--predictions", help="a Delta table to write those of test to")
    arguments = parser.parse_args()
    with common.process_group() as device:
        main(arguments, device)
