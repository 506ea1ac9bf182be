"""Merge shuffle files, where a receiver would read a little from each of very many.

Each merge divides the shuffle files that a receiver reads by `FAN_IN`. So reads grow with the tasks
and the bytes, times a logarithm, and not with the square of either.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import Block, Listed
from graphpipe.blocks.results import Result
from graphpipe.blocks.shuffle import files as shuffle
from graphpipe.blocks.shuffle.files import ShuffleFile, write_file

FAN_IN = 64
_WORTH_A_READ = 2**17


class Merge(NamedTuple):
    """Makes one shuffle file."""

    senders: Result
    receivers: range


def merges(store: Result, receivers: int) -> list[Merge]:
    """Return nothing if the store is as well read as it is."""
    reads = sum(shuffle_file.stop - shuffle_file.first for shuffle_file in store.shuffle_files)
    size = sum(shuffle_file.size for shuffle_file in store.shuffle_files)
    if store.folder is None or reads <= FAN_IN * receivers or size >= _WORTH_A_READ * reads:
        return []
    found = []
    for start in range(0, len(store.shuffle_files), FAN_IN):
        merged = store.shuffle_files[start : start + FAN_IN]
        count = min(
            2 * sum(shuffle_file.size for shuffle_file in merged) // shuffle.FILE_BYTES + 1,
            receivers,
        )
        cuts = (np.arange(count + 1) * receivers // count).tolist()
        senders = dataclasses.replace(store, shuffle_files=merged)
        found += [Merge(senders, range(*pair)) for pair in itertools.pairwise(cuts)]
    return found


def merge(block: Block, job: Merge, name: str) -> Listed[ShuffleFile]:
    """`name` is that of the new result."""
    listed = job.senders.shuffle_files
    columns = list(dict.fromkeys(column for file in listed for column in file.columns))
    opened = [job.senders.open(f, job.receivers) for f in listed if f.size_for(job.receivers)]
    for file in opened:
        file.expect(job.receivers)
    held = [slices for file in opened for slices in file.slices(job.receivers, columns)]
    return Listed(write_file(job.senders.folder, f"{name}-{block.number}", columns, held)[0])
