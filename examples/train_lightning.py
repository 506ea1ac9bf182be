"""GraphSAGE under Lightning. Run it again after a crash, and it goes on within its epoch.

torchrun --nproc-per-node 2 examples/train_lightning.py graphpipe-demo/output --checkpoints DIR
"""

import argparse
import os
from pathlib import Path

import lightning
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import ModelCheckpoint
from torch_geometric.nn import GraphSAGE

import graphpipe
from graphpipe.training import Batch, NeighborLoader


class Classifier(lightning.LightningModule):
    def __init__(self, run: graphpipe.Run, batch_size: int) -> None:
        super().__init__()
        self.run, self.batch_size, entry = run, batch_size, run.manifest["node_types"]["node"]
        features = sum(torch.Size(own["shape"]).numel() for own in entry["features"].values())
        self.model = GraphSAGE(features, 64, 2, entry["label"]["num_classes"])

    def train_dataloader(self) -> NeighborLoader:
        """Lightning calls this once the process group is there, and saves the loader's state."""
        options = {"mode": "distributed", "sampler": "labor"}
        return NeighborLoader(self.run, [10, 10], "train", batch_size=self.batch_size, **options)

    def training_step(self, batch: Batch) -> torch.Tensor:
        scores = self.model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        loss = F.cross_entropy(scores[: batch.batch_size], batch.y, reduction="sum")
        loss = loss / max(batch.batch_size, 1)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def main(args: argparse.Namespace, *callbacks: lightning.Callback) -> None:
    saving = ModelCheckpoint(
        args.checkpoints, "latest", every_n_train_steps=args.every, enable_version_counter=False
    )
    ranks, local = (int(os.environ[name]) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    trainer = lightning.Trainer(
        strategy="ddp",
        devices=local,
        num_nodes=ranks // local,
        max_epochs=args.epochs,
        callbacks=[saving, *callbacks],
        logger=False,
    )
    saved = args.checkpoints / "latest.ckpt"
    model = Classifier(graphpipe.open(args.output), args.batch_size)
    trainer.fit(model, ckpt_path=saved if saved.exists() else None)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the job's output folder")
    parser.add_argument("--checkpoints", type=Path, required=True, help="a folder that ranks share")
    parser.add_argument("--every", type=int, default=10, help="the steps between checkpoints")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--batch-size", type=int, default=128)
    return parser.parse_args()


if __name__ == "__main__":
    main(arguments())
