import json
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch

import graphpipe
from graphpipe import GraphpipeError, InputError


def test_the_parts_matrices_add_up_to_the_adjacency_matrix(made):
    run, total, expected = made.run, torch.zeros(401, 401), torch.zeros(401, 401)
    for part in map(run.part, range(run.num_parts)):
        ids = part.global_ids()
        total[ids[:, None], ids] += part.sparse_csr().to_dense()
    ids = run.global_ids(made.names)
    expected.index_put_((ids[made.dst], ids[made.src]), torch.tensor(1.0), accumulate=True)
    assert expected.max() > 1
    assert any(len(run.part(number).csr().hub_rows) for number in range(4))
    assert torch.equal(total, expected)
    assert torch.equal(run.degree_tensor, expected.sum(0).long())
    assert torch.equal(run.degrees(side="in"), expected.sum(1).long())
    assert run.degree_tensor is run.degree_tensor


def test_ids_go_both_ways(made):
    run, names = made.run, ["v400", "v3", "v77", "v3"]
    ids = run.global_ids(names)
    assert run.user_ids(ids).to_pylist() == names
    assert "v77" in run.part(run.owners(ids)[2]).ids().to_pylist()
    assert run.user_ids([]).to_pylist() == run.global_ids([]).tolist() == []


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: run.global_ids(["v1", "w"]), r"such as \['w'\]"),
        (lambda run: run.global_ids([1]), "ids are string"),
        (lambda run: run.user_ids([401]), "from 0 to 400"),
        (lambda run: run.part(4), "from 0 to 3"),
        (lambda run: run.part(0).csr("a__b__c"), "node__to__node"),
        (lambda run: run.degrees(side="both"), "in, out"),
    ],
)
def test_a_wrong_argument_names_what_there_is(made, call, words):
    with pytest.raises(InputError, match=words):
        call(made.run)


def test_a_part_is_mapped_and_writes_never_reach_the_file(made):
    file = made.output / "shards/r/part-00001/edges/node__to__node/indices.npy"
    indices = made.run.part(1).csr().indices
    maps = [m.addr.split("-") for m in psutil.Process().memory_maps(False) if m.path == str(file)]
    assert any(int(low, 16) <= indices.data_ptr() < int(high, 16) for low, high in maps)
    indices.zero_()
    assert np.load(file).any()
    assert made.run.part(1).csr().indices.any()


def test_reading_needs_no_spark(made):
    script = """import sys; sys.modules["pyspark"] = None
import graphpipe
print(len(graphpipe.open(sys.argv[1]).part(0).csr()))"""
    assert subprocess.check_output([sys.executable, "-c", script, made.output]) == b"3\n"


def test_what_cannot_be_opened(copy):
    with pytest.raises(InputError, match="complete runs: r"):
        graphpipe.open(copy, "other")
    with pytest.raises(InputError, match="no published run"):
        graphpipe.open(copy / "shards")
    (copy / "shards/r/part-00000/nodes/node/mirrors.npy").write_bytes(b"")
    with pytest.raises(GraphpipeError, match="cut short"):
        graphpipe.open(copy).part(0).mirrors()
    manifest = copy / "shards/r/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade graphpipe"):
        graphpipe.open(copy)
