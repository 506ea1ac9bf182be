"""Merge the bundles of sent rows, where a receiver would read a little from each of very many.

Each merge divides the bundles that a receiver reads by `FAN_IN`. So reads grow with the tasks and
the bytes, times a logarithm, and not with the square of either.
"""

import itertools
from typing import NamedTuple

import numpy as np

from graphpipe.blocks.exchange import Block, Listed
from graphpipe.blocks.results import Reader, Store
from graphpipe.blocks.shuffle import files as bundles
from graphpipe.blocks.shuffle.files import Bundle, Parcels, write_bundle
from graphpipe.blocks.shuffle.packing import SLACK
from graphpipe.storage.location import Location

FAN_IN = 64
_WORTH_A_READ = 2**17


class Merge(NamedTuple):
    """Makes one bundle."""

    senders: Store
    receivers: range


def merges(store: Store, receivers: int) -> list[Merge]:
    """Return nothing if the store is as well read as it is."""
    reads = sum(bundle.stop - bundle.first for bundle in store.bundles)
    size = sum(bundle.size for bundle in store.bundles)
    if store.folder is None or reads <= FAN_IN * receivers or size >= _WORTH_A_READ * reads:
        return []
    found = []
    for start in range(0, len(store.bundles), FAN_IN):
        merged = store.bundles[start : start + FAN_IN]
        count = min(
            2 * sum(bundle.size for bundle in merged) // bundles.BUNDLE_BYTES + 1, receivers
        )
        cuts = (np.arange(count + 1) * receivers // count).tolist()
        senders = Store(store.folder, store.entries, merged)
        found += [Merge(senders, range(*pair)) for pair in itertools.pairwise(cuts)]
    return found


def merge(block: Block, job: Merge, folder: Location) -> Listed[Bundle]:
    reader, nothing = Reader(job.senders, job.receivers), np.zeros(0, np.int64)
    held = [
        Parcels(column, nothing, nothing, nothing.view(np.uint8), nothing)
        for column in job.senders.bundles[0].columns
    ]
    for receiver in job.receivers:
        for column, data, count in reader.cells(receiver):
            numbers = np.array([[receiver], [count], [len(data) - SLACK]])
            parcels = np.frombuffer(data[:-SLACK], np.uint8)
            held.append(Parcels(column, numbers[0], numbers[1], parcels, numbers[2]))
    return Listed(write_bundle(folder, str(block.number), held)[0])
