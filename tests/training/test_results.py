import pytest
import torch
from deltalake import DeltaTable

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph, write_results
from tests.runs import read_delta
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
