"""The Lightning example, in real processes."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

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
    length = -(-max(len(members[0] + members[1]), len(members[2] + members[3])) // 10)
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
