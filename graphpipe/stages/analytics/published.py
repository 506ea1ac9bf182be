"""A published run as a GraphFrame. Executors read the edges from the shards."""

import functools
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from graphframes import GraphFrame
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from graphpipe.format.layout import Table
from graphpipe.format.manifest import read_manifest
from graphpipe.lifecycle.runs import run_rows
from graphpipe.reading.published import published_id
from graphpipe.reading.run_files import RunFiles
from graphpipe.reading.visibility import Visibility
from graphpipe.spark.executors import on_executors
from graphpipe.storage.location import Location

_EDGES = "src long, dst long, edge_type string, part int"
_WINDOW = 1_000_000


def published_graph(
    spark: SparkSession, output: Location, run_id: str | None, held_out: Iterable[str] | None
) -> GraphFrame:
    run_id = published_id(output, run_id)
    manifest = read_manifest(output, run_id)
    types = manifest["node_types"]
    starts = np.cumsum([0, *(node["count"] for node in types.values())]).tolist()
    firsts = dict(zip(types, starts, strict=False))
    id_type = "long" if all(node["id_type"] == "int64" for node in types.values()) else "string"
    vertices = [
        run_rows(spark, output, Table.VERTICES.of(name), run_id).select(
            (F.col("global_id") + first).alias("id"),
            F.col("id").cast(id_type).alias("user_id"),
            F.lit(name).alias("node_type"),
            "part",
            "is_hub",
        )
        for name, first in firsts.items()
    ]
    visible = Visibility.of(manifest["edge_types"], held_out)
    read = functools.partial(_stored_edges, output, run_id, firsts, visible)
    parts = spark.range(manifest["parts"], numPartitions=manifest["parts"])
    edges = on_executors(parts, read, _EDGES)
    return GraphFrame(functools.reduce(DataFrame.unionAll, vertices), edges)


def _stored_edges(
    output: Location,
    run_id: str,
    firsts: dict[str, int],
    visible: Visibility,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for part in (number for batch in batches for number in batch["id"].to_pylist()):
        with tempfile.TemporaryDirectory() as cache:
            files = RunFiles(output, run_id, Location.parse(cache)).part(part)
            for name, edge in files.types.edges.items():
                kept = visible.kept(files, name)
                for start in range(0, len(kept), _WINDOW):
                    positions = start + np.flatnonzero(kept[start : start + _WINDOW])
                    src, dst = files.global_ends(name, positions)
                    columns = {
                        "src": src + firsts[edge["src"]],
                        "dst": dst + firsts[edge["dst"]],
                        "edge_type": pa.repeat(name, len(src)),
                        "part": np.full(len(src), part, np.int32),
                    }
                    yield pa.RecordBatch.from_pydict(columns)
