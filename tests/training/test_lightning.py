"""The loaders under Lightning, and its example in real processes."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
import torch

from graphpipe.training import NeighborLoader
from tests.processes import ROOT, finished


def lightning_steps(folder, output, **environment):
    """Return the exit status, and by step its epoch and both ranks' seeds."""
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        launch = [
            "--nproc-per-node=2",
            "--master-addr=127.0.0.1",
            f"--master-port={free.getsockname()[1]}",
        ]
    script = [
        Path(__file__).with_name("watched_lightning.py"),
        output,
        "--checkpoints",
        folder.parent,
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *script]
    environment |= {"PYTHONPATH": os.pathsep.join([str(ROOT / "examples"), *sys.path])}
    options = ["--every=2", "--epochs=3", "--batch-size=10"]
    status, log = finished(
        folder / "log", command + options, GLOO_SOCKET_IFNAME="lo", **environment
    )
    steps = {}
    for file in sorted(folder.glob("seeds-*")):
        for epoch, step, seeds in map(json.loads, file.read_text().splitlines()):
            steps.setdefault(step, (epoch, []))[1].extend(seeds)
    assert steps, log
    return status, steps


@pytest.mark.ci
def test_lightning_resumes_within_an_epoch_after_a_kill(plain, tmp_path):
    parts = [plain.run.part(number) for number in range(4)]
    members = [part.global_ids()[part.split("train")].tolist() for part in parts]
    length = -(-sum(map(len, members)) // 20)
    saved = (length + 3) // 2 * 2
    assert length < saved < 2 * length - 1
    status, before = lightning_steps(tmp_path / "first", plain.output, DIE_AT=str(saved + 1))
    assert status != 0
    status, after = lightning_steps(tmp_path / "second", plain.output)
    assert (status, sorted(after)) == (0, list(range(saved, 3 * length)))
    assert after[saved] == before[saved]
    for epoch in range(3):
        seen = [seed for own, seeds in (before | after).values() if own == epoch for seed in seeds]
        assert sorted(seen) == [seed for own in members for seed in own]


def fitted(run, folder, resume=None, **options):
    """Return each epoch's seeds, and the type of the features."""
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.linear, self.seen = torch.nn.Linear(2, 1), {}

        def train_dataloader(self):
            return NeighborLoader(run, [2], batch_size=100)

        def training_step(self, batch):
            self.seen.setdefault(self.current_epoch, []).extend(batch.n_id[:100].tolist())
            self.kind = batch.x.dtype
            return self.linear(batch.x).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **options)
    trainer.fit(module := Module(), ckpt_path=resume)
    return module.seen, module.kind


@pytest.mark.filterwarnings("ignore")
def test_every_epoch_is_new_after_a_resume_or_a_reload(plain, tmp_path):
    whole, _ = fitted(plain.run, tmp_path / "whole", max_epochs=4)
    assert len(set(map(tuple, whole.values()))) == 4
    first, _ = fitted(plain.run, tmp_path, max_epochs=2)
    (saved,) = tmp_path.glob("checkpoints/*")
    assert first | fitted(plain.run, tmp_path, saved, max_epochs=4)[0] == whole
    options = {"reload_dataloaders_every_n_epochs": 1, "precision": "bf16-true"}
    assert fitted(plain.run, tmp_path, max_epochs=4, **options) == (whole, torch.bfloat16)
