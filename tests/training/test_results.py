import pytest
import torch
from deltalake import DeltaTable

import graphpipe
from graphpipe import InputError
from graphpipe.training import FullGraph, write_results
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
        return DeltaTable(tmp_path).to_pyarrow_dataset().to_table().to_pylist()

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
