"""Rows that are committed without Spark, as Spark and other readers then see them."""

import pyarrow as pa

from graphpipe.lifecycle import direct
from graphpipe.lifecycle.delta import replace_rows
from graphpipe.storage.location import Location
from tests.runs import read_delta

SCHEMA = pa.schema({"part": pa.int32()})


def test_a_runs_rows_replace_its_own_and_no_others(spark, tmp_path):
    table = Location.parse(tmp_path / "tables/parts")

    def add(run_id, *parts):
        assert direct.takes(table, SCHEMA)
        addition = direct.Addition.to(table, run_id, SCHEMA)
        files = [addition.write(n, pa.table({"part": [part]})) for n, part in enumerate(parts)]
        for _ in range(2):  # As when the answer to a commit is lost.
            addition.commit(files)

    add("7", 1, 2)
    add("007", 3)
    add("7", 4)
    replace_rows(Location.parse(tmp_path), "parts", "a", spark.sql("SELECT 5 part"))
    add("a", 6)
    expected = [("007", 3), ("7", 4), ("a", 6)]
    assert sorted(map(tuple, spark.read.format("delta").load(table.spark).collect())) == expected
    assert sorted(zip(*read_delta(table.path).to_pydict().values(), strict=True)) == expected
    assert not direct.takes(table, SCHEMA.append(pa.field("new", pa.int64())))
