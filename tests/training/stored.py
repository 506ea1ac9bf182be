"""Read a run's edges the slow and plain way."""

import numpy as np


def links(run, edge_type, split=None):
    """Return the `(source, target)` global ids of all edges, or of those in a split."""
    found = []
    for part in map(run.part, range(run.num_parts)):
        indptr, indices, hub_rows = (array.numpy() for array in part.csr(edge_type))
        rows = np.repeat([*range(part.num_owned(edge_type[2])), *hub_rows], np.diff(indptr))
        ends = [part.global_ids(edge_type[0])[indices], part.global_ids(edge_type[2])[rows]]
        chosen = slice(None) if split is None else part.edge_split(split, edge_type)
        found += zip(ends[0][chosen].tolist(), ends[1][chosen].tolist(), strict=True)
    return found


def fields(batch):
    """Return what `torch.testing.assert_close` can compare."""
    return vars(batch) | {"seed_type": None}
