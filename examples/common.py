"""What the training examples share: arguments, the process group, and sums over ranks."""

import argparse
import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist


def parser(description: str | None, epochs: int) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("output", help="the job's output folder")
    arguments.add_argument("--epochs", type=int, default=epochs)
    arguments.add_argument("--seeds", type=int, default=1, help="how many models to train")
    return arguments


@contextlib.contextmanager
def process_group() -> Iterator[torch.device]:
    """Join torchrun's ranks: over NCCL if each has a GPU, and otherwise over Gloo."""
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    yield device
    dist.barrier()
    dist.destroy_process_group()


def total(values: torch.Tensor) -> torch.Tensor:
    values = values.clone()
    dist.all_reduce(values)
    return values


def share_true(correct: torch.Tensor) -> float:
    right, count = total(
        torch.stack([correct.sum(), torch.tensor(len(correct)).to(correct.device)])
    )
    return float(right / count)


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def compare(found: list[dict], baseline: dict, names: list[str]) -> dict:
    """Print the metrics of each seed's model, and return their means."""
    means = {name: sum(own[name] for own in found) / len(found) for name in names}
    rows = {f"seed {seed}": own for seed, own in enumerate(found)}
    for title, own in (rows | {"mean": means, "popularity": baseline}).items():
        say(f"{title}: " + ", ".join(f"{name} {own[name]:.3f}" for name in names))
    return means
