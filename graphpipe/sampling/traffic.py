"""Estimate what an epoch of sampled training fetches from other parts, by drawing some batches."""

import tempfile
from typing import NamedTuple

import numpy as np

from graphpipe.format.arrays import NodePaths
from graphpipe.format.attributes import TRAIN
from graphpipe.format.layout import part_name
from graphpipe.format.manifest import Manifest
from graphpipe.reading.files import PartFiles
from graphpipe.reading.types import Types
from graphpipe.reading.visibility import Visibility
from graphpipe.sampling.columns import row_bytes
from graphpipe.sampling.numbering import shuffled
from graphpipe.sampling.routing import Router
from graphpipe.sampling.sampler import Roots, Sampler
from graphpipe.storage.location import Location

_BATCHES = 64


class Fetched(NamedTuple):
    """In one epoch, by a rank for each part, with uniform draws and no cache."""

    rows: int
    bytes: int


def fetched(folder: Location, manifest: Manifest, fanouts: list[int], batch_size: int) -> Fetched:
    """The seeds are the training vertices of the first node type that has any, or else all."""
    types, rng, found = Types(manifest), np.random.default_rng(0), np.zeros(2)
    trained = [name for name, entry in types.nodes.items() if TRAIN in entry["splits"]]
    name = (trained or list(types.nodes))[0]
    widths = {
        n: sum(map(row_bytes, entry["features"].values())) for n, entry in types.nodes.items()
    }
    with tempfile.TemporaryDirectory() as cache:
        parts = [
            PartFiles(folder / part_name(n), n, records, types, Location.parse(cache))
            for n, records in enumerate(manifest["files"].values())
        ]
        others = {split for entry in types.edges.values() for split in entry["splits"]} - {TRAIN}
        sampler = Sampler(Router(types, parts), fanouts, Visibility.of(types.edges, others))
        turns = np.tile(rng.permutation(len(parts))[:_BATCHES], max(_BATCHES // len(parts), 1))
        for turn, part in enumerate(turns.tolist()):
            members = parts[part].array(NodePaths(name).split(TRAIN)) if trained else None
            count = parts[part].owned(name) if members is None else len(members)
            steps = -(-count // batch_size)
            chosen = shuffled(0, round(count / max(steps, 1)), count, turn)
            seeds = parts[part].first(name) + (chosen if members is None else members[chosen])
            for kind, ids in sampler.sample([Roots({name: seeds}, turn)])[0].nodes.items():
                far = np.count_nonzero(types.owners(kind, ids) != part)
                found += steps * far * np.array([1, widths[kind]])
    return Fetched(*np.rint(found * len(parts) / len(turns)).astype(int).tolist())
