"""Time `infer` and `write_results`, and watch each rank's memory.

torchrun --nproc-per-node 2 benchmarks/inference.py OUTPUT

Two GraphSAGE layers of the given width run over a plain graph, from 16 random inputs.
"""

import argparse
import functools
import tempfile
import threading
import time

import psutil
import torch
import torch.distributed as dist
from torch_geometric.nn import SAGEConv

import graphpipe
from graphpipe.training import Embedding, infer, write_results


def private_bytes() -> int:
    """Return what is resident, less the pages of files, which the system can take back."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def watch(peaks: list[int]) -> None:
    while True:
        peaks[-1] = max(peaks[-1], private_bytes())
        time.sleep(0.01)


def layer(conv: SAGEConv, batch: graphpipe.training.Batch) -> torch.Tensor:
    return conv((batch.x, batch.x[: batch.batch_size]), batch.adj_t()).relu()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--folder", help="for the layers' rows and the table")
    args, peaks = parser.parse_args(), [0]
    dist.init_process_group("gloo")
    threading.Thread(target=watch, args=(peaks,), daemon=True).start()
    idle = private_bytes()
    run, start = graphpipe.open(args.output), time.perf_counter()
    torch.manual_seed(0)
    layers = [functools.partial(layer, SAGEConv(own, args.width)) for own in (16, args.width)]
    ids, rows = infer(run, layers, Embedding(run, 16).weight, folder=args.folder)
    inferred = time.perf_counter()
    peaks.append(0)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        dist.broadcast_object_list(table := [folder])
        write_results(run, table[0], ids, {"embedding": rows})
    print(
        f"rank {dist.get_rank()}, {len(ids):,} vertices: infer {inferred - start:.0f} s and "
        f"{peaks[0] / 2**20:.0f} MiB, write {time.perf_counter() - inferred:.0f} s and "
        f"{peaks[1] / 2**20:.0f} MiB, of which the imports {idle / 2**20:.0f}"
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
