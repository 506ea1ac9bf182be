"""Merge shuffle files, where a receiver would read a little from each of very many.

Each merge divides the shuffle files that a receiver reads by `FAN_IN`. So reads grow with the tasks
and the bytes, times a logarithm, and not with the square of either.
"""

import itertools
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import Block, Listed
from graphpipe.blocks.results import Reader, Result
from graphpipe.blocks.shuffle import files as shuffle
from graphpipe.blocks.shuffle.files import ShuffleFile, Slices, write_file
from graphpipe.blocks.shuffle.packing import SLACK
from graphpipe.storage.location import Location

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
        senders = Result(store.folder, store.entries, merged)
        found += [Merge(senders, range(*pair)) for pair in itertools.pairwise(cuts)]
    return found


def merge(block: Block, job: Merge, folder: Location) -> Listed[ShuffleFile]:
    reader, nothing = Reader(job.senders, job.receivers), np.zeros(0, np.int64)
    held = [
        Slices(column, nothing, nothing, nothing.view(np.uint8), nothing)
        for column in job.senders.shuffle_files[0].columns
    ]
    for receiver in job.receivers:
        for column, data, count in reader.segments(receiver):
            numbers = np.array([[receiver], [count], [len(data) - SLACK]])
            slices = np.frombuffer(data[:-SLACK], np.uint8)
            held.append(Slices(column, numbers[0], numbers[1], slices, numbers[2]))
    return Listed(write_file(folder, str(block.number), held)[0])
