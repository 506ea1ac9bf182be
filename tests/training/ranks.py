"""Four real torch.distributed ranks on loopback, started once and given functions to run."""

import datetime
import multiprocessing
import os
import shutil
import sys
import traceback

import torch
import torch.distributed as dist

from graphpipe.training import parts_of_rank

SIZE = 4


def _serve(rank, store, pipe, backend, count):
    variable = f"{backend.upper()}_SOCKET_IFNAME"
    os.environ[variable] = "lo0" if sys.platform == "darwin" else "lo"
    sys.modules["pyspark"] = None  # Training must never need it.
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{store}", timeout, count, rank)
    groups = {size: dist.new_group(list(range(size)), timeout) for size in range(2, count)}
    while job := pipe.recv():
        function, size, arguments = job
        try:
            pipe.send((function(rank, groups.get(size), *arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Ranks:
    def __init__(self, store, backend="gloo", count=SIZE):
        context = multiprocessing.get_context("spawn")
        self._pipes, theirs = zip(*(context.Pipe() for _ in range(count)), strict=True)
        self._processes = [
            context.Process(target=_serve, args=(rank, store, pipe, backend, count), daemon=True)
            for rank, pipe in enumerate(theirs)
        ]
        for process, pipe in zip(self._processes, theirs, strict=True):
            process.start()
            pipe.close()

    def run(self, function, *arguments, size=SIZE, answering=None):
        """Call `function(rank, group, *arguments)` on the first `size` ranks."""
        for pipe in self._pipes[:size]:
            pipe.send((function, size, arguments))
        results, errors = zip(
            *(pipe.recv() for pipe in self._pipes[: answering or size]), strict=True
        )
        assert not any(errors), "\n".join(filter(None, errors))
        return list(results)

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()


def own_copies(output, folder, size=SIZE, parts=None):
    """Give each rank an output folder that holds its own parts and no others."""
    (run,) = (output / "shards").iterdir()
    count = len(list(run.glob("part-*")))
    for rank in range(size):
        copy = folder / str(rank) / "shards" / run.name
        copy.mkdir(parents=True)
        shutil.copy(run / "manifest.json", copy)
        shutil.copy(output / "LATEST", folder / str(rank))
        for part in parts[rank] if parts else parts_of_rank(count, rank, size):
            shutil.copytree(run / f"part-{part:05}", copy / f"part-{part:05}")
    return [folder / str(rank) for rank in range(size)]
