"""Ids and tables as warehouses have them."""

import decimal
import uuid

import pyarrow as pa
import pytest

from graphpipe import InputError
from tests.runs import assert_stores, command, delta, partition


def wide(*numbers):
    return pa.array(map(decimal.Decimal, numbers), pa.decimal128(38, 0))


@pytest.mark.short
def test_decimals_are_integers_until_one_is_too_large(spark, tmp_path):
    edges = delta(tmp_path / "edges", src=wide(2**63 - 1, -(2**63)), dst=[1, 2])
    run = partition(spark, tmp_path / "a", edges=edges, no_publish=True)
    assert_stores(tmp_path / "a", run, [2**63 - 1, -(2**63)], [1, 2])
    delta(edges, "append", src=wide(2**63), dst=[3])
    with pytest.raises(InputError, match=f"{2**63} exceeds 64 bits. Pass --ids string"):
        partition(spark, tmp_path / "b", edges=edges)
    run = partition(spark, tmp_path / "b", edges=edges, ids="string", no_publish=True)
    assert_stores(tmp_path / "b", run, map(str, [2**63 - 1, -(2**63), 2**63]), "123")


def test_a_view_and_a_parquet_table_are_known_by_their_rows(spark, tmp_path):
    keys = [uuid.UUID(int=2**127 + n) for n in range(10, 13)]
    rows = spark.createDataFrame([(keys[0].bytes, keys[1].bytes)], "src binary, dst binary")
    rows.write.saveAsTable("links", format="parquet", path=str(tmp_path / "links"))
    spark.sql("CREATE VIEW all_links AS SELECT * FROM links")
    first = partition(spark, tmp_path / "out", edges="links", no_publish=True)
    assert_stores(tmp_path / "out", first, [keys[0].hex], [keys[1].hex])
    assert (
        partition(spark, tmp_path / "out", edges="all_links", no_publish=True).run_id
        == first.run_id
    )
    spark.sql(f"INSERT INTO links VALUES (X'{keys[1].hex}', X'{keys[2].hex}')")
    second = partition(spark, tmp_path / "out", edges="all_links", no_publish=True)
    assert (second.num_vertices(), second.run_id != first.run_id) == (3, True)
    spark.sql("DROP VIEW all_links")
    spark.sql("DROP TABLE links")


def test_imported_id_spaces_are_never_merged_and_imported_times_work(spark, tmp_path, capsys):
    (file := tmp_path / "e.csv").write_text(
        ":START_ID(Person)|:END_ID(Post)|at\n1|1|1289241911.72836\n2|1|1289241912.5\n"
    )
    command(capsys, "import", file, table := tmp_path / "likes")
    with pytest.raises(InputError, match="ids of post, which would be merged with those of person"):
        partition(spark, tmp_path / "out", edges=table, parts=1)
    edges = [{"type": ["person", "likes", "post"], "table": table, "time": "at"}]
    run = partition(spark, tmp_path / "out", edges=edges, nodes={"person": {}, "post": {}}, parts=1)
    assert run.manifest["metrics"]["vertices"] == 3
    assert run.part(0).edge_time().tolist() == [1289241911728360, 1289241912500000]
