"""In DGL's environment: python read_dgl.py PARTS.json FILE.npz

Saves what DGL loads of its parts, by the ids that it was given. Keys are `type/array`.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import dgl
import numpy as np

config, found, ends = Path(sys.argv[1]), defaultdict(list), defaultdict(list)
for part in range(json.loads(config.read_text())["num_parts"]):
    graph, nodes, edges, book, *_ = dgl.distributed.load_partition(str(config), part)
    for name, ids in dgl.data.load_tensors(
        str(config.parent / f"part{part}/orig_nids.dgl")
    ).items():
        found[f"{name}/id"].append(ids.numpy())
        found[f"{name}/part"].append(np.full(len(ids), part))
    for key, values in (nodes | edges).items():
        found[key].append(values.numpy())
    for number, triple in enumerate(book.canonical_etypes):
        own = graph.edata["inner_edge"].bool() & (graph.edata[dgl.ETYPE] == number)
        order = graph.edata[dgl.EID][own].argsort()
        for end, name, local in zip(("src", "dst"), triple[::2], graph.edges(), strict=True):
            if own.any():
                _, typed = book.map_to_per_ntype(graph.ndata[dgl.NID][local[own][order]])
                ends[f"{':'.join(triple)}/{end}", name].append(typed.numpy())
arrays = {key: np.concatenate([own for own in pieces if len(own)]) for key, pieces in found.items()}
arrays |= {key: arrays[f"{name}/id"][np.concatenate(own)] for (key, name), own in ends.items()}
np.savez(sys.argv[2], **arrays)
