import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch
from deltalake import DeltaTable

import graphpipe
from graphpipe import InputError
from graphpipe.reading.files import PartFiles
from graphpipe.training import FullGraph, write_results
from tests import graphs
from tests.runs import read_delta
from tests.shard_files import write_run
from tests.training.ranks import own_copies

PARTS = [[0, 3], [], [1, 2]]


def write(rank, group, copies, table):
    run = graphpipe.open(copies[rank])
    graph = FullGraph(run, PARTS[rank], group=group)
    columns = {"class": graph.labels(), "embedding": graph.features().half().requires_grad_()}
    write_results(run, table, graph.global_ids(), columns, group=group)


def test_all_ranks_results_land_in_one_commit(spark, ranks, plain, tmp_path):
    from chispa import assert_df_equality  # The ranks import this module, and have no pyspark.

    table = tmp_path / "résultats 1"
    ranks.run(write, own_copies(plain.output, tmp_path, 3, PARTS), table, size=3)
    expected = spark.range(400).selectExpr(
        "id", "id % 7 class", "array(float(id), float(-id)) embedding"
    )
    written = spark.read.format("delta").load(str(table))
    assert_df_equality(written, expected, ignore_row_order=True, ignore_nullable=True)
    assert DeltaTable(table).version() == 0


def test_an_existing_table_changes_only_as_asked(plain, tmp_path):
    def rows():
        return read_delta(tmp_path).to_pylist()

    ids, one = torch.tensor([3]), {"a": torch.tensor([1.5])}
    write_results(plain.run, tmp_path, ids, one)
    with pytest.raises(InputError, match="exists"):
        write_results(plain.run, tmp_path, ids, one)
    with pytest.raises(InputError, match="other columns"):
        write_results(plain.run, tmp_path, ids, {"b": ids}, mode="append")
    write_results(plain.run, tmp_path, ids, one, mode="append")
    assert rows() == [{"id": plain.ids[3], "a": 1.5}] * 2
    write_results(plain.run, tmp_path, ids, {"b": ids}, mode="overwrite")
    assert rows() == [{"id": plain.ids[3], "b": 3}]


@pytest.mark.parametrize(
    ("ids", "columns", "words"),
    [([1, 1], {}, "twice"), ([1], {"ID": [1]}, "from 'id'"), ([1], {"a": [1, 2]}, "with 1 rows")],
)
def test_bad_results_write_nothing(plain, tmp_path, ids, columns, words):
    with pytest.raises(InputError, match=words):
        write_results(plain.run, tmp_path, torch.tensor(ids), columns)
    assert not list(tmp_path.iterdir())


def write_one_id_twice(rank, group, output, table):
    ids = torch.tensor([[1, 7], [7, 2]][rank])
    with pytest.raises(InputError, match=r"1 global ids are given twice.*\[7\]"):
        write_results(graphpipe.open(output), table, ids, {"a": ids}, group=group)


def test_an_id_on_two_ranks_is_refused_on_both(ranks, plain, tmp_path):
    ranks.run(write_one_id_twice, plain.output, tmp_path, size=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_a_tables_constraints_hold(spark, plain, tmp_path, mode):
    def write(*scores, name="Score"):
        ids = torch.arange(len(scores))
        write_results(plain.run, tmp_path, ids, {name: torch.tensor(scores)}, mode=mode)

    write(0.5)
    spark.sql(f"ALTER TABLE delta.`{tmp_path}` ADD CONSTRAINT unit CHECK (`score` BETWEEN 0 AND 1)")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=rf"1 rows violate .* unit .*\[{plain.ids[1]}\]"):
        write(0.5, 1.5)
    with pytest.raises(InputError, match=r"other columns|Cannot check"):
        write(0.5, name="other")
    assert sorted(tmp_path.rglob("*")) == before
    write(0.25, 1.0)
    assert spark.read.format("delta").load(str(tmp_path)).count() == 2 + (mode == "append")


def test_a_folder_whose_name_looks_escaped(spark, plain, tmp_path):
    for mode in ("error", "append"):
        write_results(plain.run, tmp_path / "a%41", torch.arange(2), {}, mode=mode)
    assert spark.read.format("delta").load(str(tmp_path / "a%41")).count() == 4
    assert [path.name for path in tmp_path.iterdir()] == ["a%41"]


def write_names(rank, group, output, table):
    run, ids = graphpipe.open(output), torch.arange(2 * rank)
    names = ["é", None][: len(ids)]
    columns = {"listed": names, "arrow": pa.array(names, pa.string()), "series": pd.Series(names)}
    columns["top"] = np.array([["a", "b"]] * len(ids), str).reshape(-1, 2)
    write_results(run, table, ids, columns, group=group)


def test_strings_are_written_even_where_a_rank_has_none(ranks, plain, tmp_path):
    ranks.run(write_names, plain.output, tmp_path, size=2)
    expected = {name: ["é", None] for name in ("listed", "arrow", "series")} | {
        "top": [["a", "b"]] * 2
    }
    assert read_delta(tmp_path).to_pydict() == {"id": list(plain.ids[:2]), **expected}


def test_a_table_that_only_spark_can_write_is_refused_before_writing(spark, plain, tmp_path):
    write_results(plain.run, tmp_path, torch.arange(2), {})
    spark.sql(f"ALTER TABLE delta.`{tmp_path}` SET TBLPROPERTIES (delta.enableRowTracking = true)")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="has the feature rowTracking"):
        write_results(plain.run, tmp_path, torch.arange(2), {}, mode="append")
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.ci
def test_over_2_gib_of_string_ids(tmp_path, monkeypatch):
    output, width = write_run(tmp_path / "out", *graphs.ring(2200), 2200, 2), 2**20
    run = graphpipe.open(output)
    run.manifest["node_types"]["node"]["id_type"] = "string"
    ids = pa.array([f"{n:04}".ljust(width) for n in range(1100)])
    monkeypatch.setattr(PartFiles, "ids", lambda *_: pa.chunked_array([ids]))
    write_results(run, tmp_path / "table", torch.arange(2200), {"n": torch.arange(2200)})
    rows = ds.dataset(tmp_path / "table").to_batches(batch_size=16, use_threads=False)
    found = [(r["n"], r["id"][:4], len(r["id"])) for own in rows for r in own.to_pylist()]
    assert sorted(found) == [(n, f"{n % 1100:04}", width) for n in range(2200)]
