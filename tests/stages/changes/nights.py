"""Change Delta tables at random, and compare runs under the user's ids."""

import json
from collections import Counter

import numpy as np
import pyarrow.parquet as pq

from tests.runs import read_delta, stored_edges, table

DAYS = 16
OPERATIONS = ["append", "delete", "update", "merge", "overwrite", "optimize"]
_COLUMNS = "src long, dst long, day int, time long, weight float, kind string, fold string"


class Events:
    """A table of edges in a partition for each day. Its pairs repeat, and its hubs come and go."""

    def __init__(self, spark, path, rng, vertices=400, nulls=False, **properties):
        self.spark, self.path, self.name = spark, str(path), f"delta.`{path}`"
        self.rng, self.vertices, self.nulls, self.last_day = rng, vertices, nulls, DAYS - 1
        self.has_vectors = "enableDeletionVectors" in properties
        options = {f"delta.{key}": value for key, value in properties.items()}
        writer = self.rows(4000, range(DAYS)).write.format("delta").options(**options)
        writer.partitionBy("day").save(self.path)

    def rows(self, count, days):
        rng, self.vertices = self.rng, self.vertices + 5
        src = (self.vertices * rng.random(count) ** 0.7).astype(int)
        dst = np.where(
            rng.random(count) < 0.2,
            rng.integers(self.vertices),
            src // 8 * 8 + rng.integers(8, size=count),
        )
        day = rng.choice(days, count)
        columns = {
            "src": [None if self.nulls and n % 50 == 0 else int(v) for n, v in enumerate(src)],
            "dst": dst.tolist(),
            "day": day.tolist(),
            "time": (10 * day + rng.integers(2, size=count) - 30).tolist(),
            "weight": rng.integers(3, size=count).astype(float).tolist(),
            "kind": rng.choice(["a", "b", None], count).tolist(),
            "fold": rng.choice(["train", "test", None], count).tolist(),
        }
        return self.spark.createDataFrame(
            list(zip(*columns.values(), strict=True)), _COLUMNS
        ).coalesce(1)

    def apply(self, operation):
        rng, sql = self.rng, self.spark.sql
        day = int(rng.integers(4, self.last_day + 1))
        some = f"src % 7 = {rng.integers(7)} AND day = {day}"
        if operation == "append":
            self.last_day += 1
            self.rows(150, [day, self.last_day]).write.format("delta").mode("append").save(
                self.path
            )
        elif operation == "delete" and self.has_vectors:  # A hub falls, in every file.
            hub = (
                f"SELECT dst FROM {self.name} GROUP BY dst ORDER BY count(*) DESC LIMIT 1 OFFSET 1"
            )
            sql(
                f"DELETE FROM {self.name} WHERE {sql(hub).collect()[0][0]} IN (src, dst) OR src = 9"
            )
        elif operation == "delete":
            sql(f"DELETE FROM {self.name} WHERE {some}")
        elif operation == "update":
            sql(f"UPDATE {self.name} SET weight = weight + 1, dst = dst + 1 WHERE {some}")
        elif operation == "merge":
            self.rows(60, [day]).dropna().dropDuplicates(["src"]).createOrReplaceTempView(
                "arrivals"
            )
            sql(
                f"MERGE INTO {self.name} t USING arrivals s ON t.src = s.src AND t.day = {day} "
                "WHEN MATCHED AND s.weight = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET * "
                "WHEN NOT MATCHED THEN INSERT *"
            )
        elif operation == "overwrite":
            writer = self.rows(120, [day]).write.format("delta").mode("overwrite")
            writer.option("replaceWhere", f"day = {day}").save(self.path)
        else:
            sql(f"OPTIMIZE {self.name}")


def contents(output, run_id):
    """Return all that a run says of the graph, whatever its order and wherever its edges are."""
    folder = output / "shards" / run_id
    manifest, parts = (
        json.loads((folder / "manifest.json").read_text()),
        sorted(folder.glob("part-*")),
    )
    found = {key: manifest[key] for key in ("node_types", "edge_types", "hub_degree", "hash_cut")}

    def whole(path):
        return np.concatenate([np.load(part / path) for part in parts]).tolist()

    def values(kind, name, sizes):
        files = sorted(
            path.relative_to(parts[0]) for path in (parts[0] / kind / name).rglob("*.npy")
        )
        for file in files:
            if file.parent.name == "splits":
                marks = [
                    np.isin(np.arange(n), np.load(p / file))
                    for p, n in zip(parts, sizes, strict=True)
                ]
                yield np.concatenate(marks).tolist()
            elif file.parent.name == "features" or file.stem in ("label", "time", "repeats"):
                yield map(str, whole(file))

    ids = {}
    for name, entry in manifest["node_types"].items():
        owned = [pq.ParquetFile(part / "nodes" / name / "ids.parquet").read() for part in parts]
        ids[name] = [own for some in owned for own in some["id"].to_pylist()]
        found[name] = Counter(
            zip(ids[name], *values("nodes", name, np.diff(entry["offsets"])), strict=True)
        )
        rows = table(output, f"vertices/{name}", run_id).drop(columns=["run_id", "global_id"])
        found[name, "table"] = rows.set_index("id").to_dict("index")
    for name, entry in manifest["edge_types"].items():
        src, dst, stored = zip(*stored_edges(output, run_id, name), strict=True)
        sizes = np.bincount(stored, minlength=len(parts))
        found[name] = Counter(zip(src, dst, *values("edges", name, sizes), strict=True))
        for side, end in (("in", "dst"), ("out", "src")):
            found[name, side] = dict(
                zip(ids[entry[end]], whole(f"edges/{name}/{side}_degree.npy"), strict=True)
            )
    for name in ("skew", "degree_histogram", "dropped_edges"):
        if (output / "tables" / name).exists():
            rows = read_delta(output / "tables" / name).to_pylist()
            found[name] = sorted(
                str(row | {"run_id": ""}) for row in rows if row["run_id"] == run_id
            )
    return found


def owners(spark, output, run_id, node_type):
    rows = table(output, f"vertices/{node_type}", run_id)
    kind = "long" if rows.id.dtype == np.int64 else "string"
    return spark.createDataFrame(rows[["id", "part"]].values.tolist(), f"id {kind}, part int")
