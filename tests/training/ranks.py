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


def _serve(rank, store, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    sys.modules["pyspark"] = None  # Training must never need it.
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, SIZE, rank)
    groups = {size: dist.new_group(list(range(size)), timeout) for size in (2, 3)} | {SIZE: None}
    while job := pipe.recv():
        function, size, arguments = job
        try:
            pipe.send((function(rank, groups[size], *arguments), None))
        except Exception:
            pipe.send((None, traceback.format_exc()))


class Ranks:
    def __init__(self, store):
        context = multiprocessing.get_context("spawn")
        self._pipes, theirs = zip(*(context.Pipe() for _ in range(SIZE)), strict=True)
        self._processes = [
            context.Process(target=_serve, args=(rank, store, pipe), daemon=True)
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
