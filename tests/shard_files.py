"""Write a run of any shape straight from the format's description, with no Spark."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.runs import PLAIN


def write_run(output, src, dst, count, parts, features=0):
    """Parts own even ranges of the ids. Every feature is the id. No row is split."""
    offsets, files = np.arange(parts + 1) * count // parts, {}
    order = np.argsort(dst, kind="stable")
    src, dst = src[order], dst[order]
    degrees = {"in": np.bincount(dst, minlength=count), "out": np.bincount(src, minlength=count)}
    for part in range(parts):
        own, folder = np.arange(*offsets[part : part + 2]), output / f"shards/r/part-{part:05}"
        edges = slice(*np.searchsorted(dst, offsets[part : part + 2]))
        far = (src[edges] < own[0]) | (src[edges] > own[-1])
        mirrors = np.unique(src[edges][far])
        local = np.where(far, len(own) + np.searchsorted(mirrors, src[edges]), src[edges] - own[0])
        arrays = {
            "nodes/node/mirrors": mirrors,
            "nodes/node/hubs": own[:0],
            **{f"nodes/node/features/f{n}": own.astype(np.float32) for n in range(features)},
            f"edges/{PLAIN}/indptr": np.cumsum([0, *degrees["in"][own]]),
            f"edges/{PLAIN}/indices": local[np.lexsort((local, dst[edges]))].astype(np.int32),
            f"edges/{PLAIN}/hub_rows": own[:0],
            f"edges/{PLAIN}/hub_pieces": np.zeros((0, 3), np.int64),
            **{f"edges/{PLAIN}/{side}_degree": values[own] for side, values in degrees.items()},
        }
        for name, array in arrays.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(folder / name, array)
        pq.write_table(pa.table({"id": own}), folder / "nodes/node/ids.parquet")
        names = ["nodes/node/ids.parquet", *(f"{name}.npy" for name in arrays)]
        files[folder.name] = {name: record_of(folder / name) for name in names}
    forms = {f"f{n}": {"dtype": "float32", "shape": []} for n in range(features)}
    node = {"count": count, "offsets": offsets.tolist(), "id_type": "int64", "label": None}
    edge = {"src": "node", "relation": "to", "dst": "node", "count": len(src), "reverse_of": None}
    manifest = {
        "format_version": 1,
        "graphpipe_version": "0.1.0",
        "run_id": "r",
        "fingerprint": "",
        "parts": parts,
        "direction": "in",
        "files": files,
        "node_types": {"node": node | {"features": forms, "splits": []}},
        "edge_types": {PLAIN: edge | {"undirected": False, "features": {}, "splits": []}},
    }
    (output / "shards/r/manifest.json").write_text(json.dumps(manifest))
    (output / "LATEST").write_text("r\n")
    return output


def record_of(file):
    data = file.read_bytes()
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
