"""A nightly recommender: start from last night's rows, train, evaluate, and recommend.

torchrun --nproc-per-node 2 examples/train_links.py OUTPUT --embeddings DIR --table TABLE

The model is LightGCN (He and others), with a softmax over cosines. The edge type needs a reverse,
as in conf/movielens.yaml. docs/recommending.md explains the steps.
"""

import argparse

import common
import torch
import torch.distributed as dist
import torch.nn.functional as F

import graphpipe
from graphpipe.training import Embedding, FullGraph, rank_all, recommend

LAYERS, TEMPERATURE, RATE, DECAY = 3, 0.1, 0.05, 0.1
NEGATIVES, USERS_AT_ONCE = 1024, 2048
HALF_LIFE = 0.05
"""Of an edge's part in popularity, as a share of the time that the edges span."""
POPULAR = [0.07, 0.03, 0.15, 0.3]
"""What the log of an item's popularity adds to a cosine. `val` chooses, or else the first holds."""
WINDOW, LEAST_GAIN = 10, 0.004
"""Training stops when so many epochs have lowered the loss by less than this share."""


def gathered(rows: torch.Tensor) -> torch.Tensor:
    pieces = [torch.empty_like(rows) for _ in range(dist.get_world_size())]
    dist.all_gather(pieces, rows.detach())
    return torch.cat(pieces)


class Model:
    def __init__(
        self, run: graphpipe.Run, edge_type: str | None, width: int, device: torch.device
    ) -> None:
        entries = run.manifest["edge_types"]
        reverses = {own["reverse_of"]: name for name, own in entries.items() if own["reverse_of"]}
        self.run, self.device, self.likes = run, device, edge_type or next(iter(reverses), "")
        self.user, self.item = self.likes.split("__")[::2] if self.likes in reverses else ("", "")
        if self.user == self.item:
            raise SystemExit("--edge-type must join two node types, and have a reverse.")
        self.liked_by, self.splits = reverses[self.likes], entries[self.likes]["splits"]
        if self.splits and "train" not in self.splits:
            raise SystemExit(f"{self.likes} has splits, so one of them must be named train.")
        self.tables = {
            name: Embedding(run, width, name, std=0.1, device=device)
            for name in (self.user, self.item)
        }
        weights = [table.weight for table in self.tables.values()]
        self.optimizer = torch.optim.AdamW(weights, RATE, eps=1e-12, weight_decay=DECAY)

    def rows(self, graph: FullGraph) -> list[torch.Tensor]:
        """Return a unit vector for each of this rank's users, and for each of its items."""
        layers = [[table.weight for table in self.tables.values()]]
        for _ in range(LAYERS):
            users, items = layers[-1]
            of_items = graph.aggregate(users, "gcn", self.likes)
            layers.append([graph.aggregate(items, "gcn", self.liked_by), of_items])
        return [F.normalize(sum(of_type)) for of_type in zip(*layers[1:], strict=True)]

    def draw(self, graph: FullGraph) -> torch.Tensor:
        """Choose this rank's share of a pool. An item is as likely as the root of its degree."""
        odds = graph.degrees(self.likes, side="in").sqrt() + 1e-9
        return odds.multinomial(NEGATIVES // dist.get_world_size(), replacement=True)

    def epoch(self, graph: FullGraph, judges: torch.Tensor) -> float:
        """Take one step on all edges. A user's edges share one softmax over a pool of items.

        The loss that it returns is over a pool that stays, the `judges`, and so has little noise.
        """
        users, items = self.rows(graph)
        degrees = graph.degrees(self.likes).float()
        degrees /= (edges := common.total(degrees.sum()))
        drawn = items[self.draw(graph)]
        keys, fixed = gathered(drawn).requires_grad_(), gathered(items[judges])
        of_users, keys.grad = torch.empty_like(users), torch.zeros_like(keys)
        loss = torch.zeros((), device=self.device)
        for start in range(0, len(users), USERS_AT_ONCE):  # So that memory is bounded.
            own = users[some := slice(start, start + USERS_AT_ONCE)].detach() / TEMPERATURE
            loss += (own @ fixed.T).logsumexp(1) @ degrees[some]
            ((own.requires_grad_() @ keys.T).logsumexp(1) @ degrees[some]).backward()
            of_users[some] = own.grad / TEMPERATURE
        liked = (users * graph.aggregate(items, "sum", self.liked_by)).sum() / TEMPERATURE / edges
        of_drawn = common.total(keys.grad).split(len(drawn))[dist.get_rank()]
        self.optimizer.zero_grad()
        torch.autograd.backward([users, drawn, -liked], [of_users, of_drawn, None])
        self.optimizer.step()
        return float(common.total(loss - liked.detach()))

    def fit(self, graph: FullGraph, most: int) -> int:
        judges, losses = self.draw(graph), []
        while len(losses) < most:
            losses.append(loss := self.epoch(graph, judges))
            if len(losses) > WINDOW and losses[-1 - WINDOW] - loss < LEAST_GAIN * abs(loss):
                break
        return len(losses)

    def popularity(self, graph: FullGraph) -> torch.Tensor:
        """Count each item's edges. Where they have times, an old one counts for less."""
        ones = torch.ones(len(graph.global_ids(self.user)), 1, device=self.device)
        if "time" not in self.run.manifest["edge_types"][self.likes]:
            return graph.aggregate(ones, "sum", self.likes)
        times = graph.edge_times(self.likes)
        dist.all_reduce(bounds := torch.stack([-times.min(), times.max()]), dist.ReduceOp.MAX)
        ages = (bounds[1] - times) / bounds.sum().clamp(min=1)
        return graph.aggregate(ones, "sum", self.likes, weight=0.5 ** (ages / HALF_LIFE))

    @torch.no_grad()
    def scoring(self, graph: FullGraph, popular: float) -> list[torch.Tensor]:
        """Add a number for popularity, which is all that counts for a user with no history."""
        users, items = self.rows(graph)
        is_known = graph.degrees(self.likes)[:, None] > 0
        popularity = self.popularity(graph).log1p()
        users = torch.cat([users * is_known, torch.where(is_known, popular, 1.0)], 1)
        return [users, torch.cat([items * (popularity > 0), popularity], 1)]


def evaluate(model: Model, split: str, weights: list[float]) -> tuple[float, dict]:
    """Return the best weight of popularity, and the Recall@20 with it and of popularity alone."""
    later = ["val", "test"] if split == "val" else ["test"]
    later = [name for name in later if name in model.splits]
    graph = FullGraph(model.run, held_out=later, device=model.device)
    links = graph.edges(model.likes, split=split).cpu()
    options = {"edge_type": model.likes, "exclude": [n for n in model.splits if n not in later]}

    def recall(rows: list[torch.Tensor], some: torch.Tensor = links) -> float:
        return rank_all(model.run, *rows, some, **options)["recall@20"]

    if len(weights) > 1:
        weights = [max(weights, key=lambda weight: recall(model.scoring(graph, weight)))]
    ours = model.scoring(graph, weights[0])
    popular = [torch.ones_like(ours[0][:, :1]), graph.degrees(model.likes, side="in")[:, None]]
    history = model.run.all_reduce_degrees(held_out=later)[tuple(model.likes.split("__"))]
    is_known, found = history.cpu()[links[0]] > 0, {}
    groups = {"all": links}
    if common.total((~is_known).sum().to(model.device)):
        groups |= {"with history": links[:, is_known], "without": links[:, ~is_known]}
    for name, some in groups.items():
        if common.total(torch.tensor(some.shape[1], device=model.device)):
            found[name] = pair = recall(ours, some), recall(popular, some)
            common.say(f"{split}, {name}: Recall@20 {pair[0]:.4f}, popularity {pair[1]:.4f}")
    return weights[0], found


def main(args: argparse.Namespace, device: torch.device) -> tuple[int, dict]:
    torch.manual_seed(dist.get_rank())
    model = Model(graphpipe.open(args.output, args.run_id), args.edge_type, args.width, device)
    saved = {f"{args.embeddings}/{n}": own for n, own in model.tables.items() if args.embeddings}
    for folder, own in saved.items():
        if own.is_saved(folder):
            common.say(f"{own.load(folder, optimizer=model.optimizer):,} rows are not in {folder}")
    epochs = model.fit(FullGraph(model.run, device=device), args.epochs)
    common.say(f"trained for {epochs} epochs")
    for folder, own in saved.items():
        own.save(folder, optimizer=model.optimizer)
    weight, found = POPULAR[0], {}
    if "val" in model.splits:
        weight, _ = evaluate(model, "val", POPULAR)
    if "test" in model.splits:
        _, found = evaluate(model, "test", [weight])
    if args.table:
        rows = model.scoring(FullGraph(model.run, held_out=args.held_out, device=device), weight)
        seen = [n for n in model.splits if n not in args.held_out] if args.held_out else True
        recall = recommend(model.run, *rows, args.table, 20, model.likes, seen, recall=args.recall)
        common.say(f"wrote {args.table}, with {recall:.1%} of the exact answer")
    return epochs, found


def parser() -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=__doc__)
    add = arguments.add_argument
    add("output", help="the job's output folder")
    add("--run-id", help="by default, the latest run")
    add("--edge-type", help="by default, the first that has a reverse")
    add("--width", type=int, default=256, help="of a vertex's row")
    add("--epochs", type=int, default=500, help="at the most")
    add("--embeddings", help="a folder for a Delta table of each node type")
    add("--table", help="a Delta table for the recommendations")
    add("--held-out", nargs="*", default=[], metavar="SPLIT", help="make the table without these")
    add("--recall", type=float, default=1.0, help="below 1, the table comes from an index")
    return arguments


if __name__ == "__main__":
    arguments = parser().parse_args()
    with common.process_group() as device:
        main(arguments, device)
