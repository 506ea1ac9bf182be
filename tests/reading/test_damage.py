"""A trainer's view of files that are damaged, or very many."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphpipe
from graphpipe import GraphpipeError
from graphpipe.training import FullGraph, NeighborLoader, infer
from graphpipe.training.pyg import FeatureStore, GraphStore, to_data
from tests import graphs
from tests.damage import damages, files_below, flip
from tests.runs import PLAIN
from tests.shard_files import record_of, write_run


def use_all(run):
    list(NeighborLoader(run, [-1], batch_size=10**6))
    run.degrees(side="in"), run.degrees(), run.user_ids(torch.arange(run.num_vertices()))
    return [(part.hubs(), part.csr()) for part in map(run.part, range(run.num_parts))]


@given(st.integers(0, 10**6), damages)
def test_a_damaged_file_is_named_when_it_is_used(tmp_path_factory, choice, damage):
    output = write_run(tmp_path_factory.mktemp("run"), *graphs.communities(60, 400), 60, 2, 1)
    files = files_below(output / "shards/r/part-00001")
    damage(file := files[choice % len(files)])
    with pytest.raises(GraphpipeError, match=re.escape(str(file))):
        use_all(graphpipe.open(output))


@pytest.mark.parametrize("name", ["indptr", "indices"])
@pytest.mark.parametrize("value", [-5, 2**30])
@pytest.mark.parametrize("use", [use_all, FullGraph, lambda run: run.part(0).csr()])
def test_an_index_is_checked_even_under_a_right_checksum(tmp_path, name, value, use):
    run, path = tmp_path / "shards/r", f"edges/{PLAIN}/{name}.npy"
    write_run(tmp_path, *graphs.communities(60, 400), 60, 2)
    array = np.load(file := run / "part-00000" / path)
    array[7] = value
    np.save(file, array)
    manifest = json.loads((run / "manifest.json").read_text())
    manifest["files"]["part-00000"][path] = record_of(file)
    (run / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(GraphpipeError, match=re.escape(str(file))):
        use(graphpipe.open(tmp_path))


def test_verify_checks_the_sums_of_large_files_in_the_parts_that_are_here(tmp_path):
    write_run(tmp_path, *graphs.ring(600_000), 600_000, 2, features=1)
    (tmp_path / "shards/r/part-00000").rename(tmp_path / "elsewhere")
    assert graphpipe.open(tmp_path, verify=True).part(1).feature()[0] == 300_000
    flip(8 * 5000, file := tmp_path / "shards/r/part-00001/nodes/node/features/f0.npy")
    with pytest.raises(GraphpipeError, match=f"{file} has the wrong checksum"):
        graphpipe.open(tmp_path, verify=True)


OPEN_ALL = """import resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
import graphpipe
from graphpipe.reading import mapping
from graphpipe.training import NeighborLoader
mapping.MOST_MAPPINGS = int(sys.argv[2]) or mapping.MOST_MAPPINGS
run = graphpipe.open(sys.argv[1])
names = run.manifest["node_types"]["node"]["features"]
held = [(p.csr(), [p.feature(n) for n in names]) for p in map(run.part, range(run.num_parts))]
for batch in NeighborLoader(run, [2], batch_size=10**6):
    assert (batch.x == batch.n_id[:, None]).all()
print(len(run.degree_tensor), open("/proc/self/maps").read().count(sys.argv[1]))"""


@pytest.mark.parametrize(
    ("parts", "owned", "features", "most"),
    [(256, 1100, 2, 700), pytest.param(4096, 1100, 14, 0, marks=pytest.mark.slow)],
)
def test_many_parts_need_few_descriptors_and_mappings(tmp_path, parts, owned, features, most):
    write_run(tmp_path, *graphs.ring(parts * owned), parts * owned, parts, features)
    printed = subprocess.check_output([sys.executable, "-c", OPEN_ALL, tmp_path, str(most)])
    vertices, mappings = map(int, printed.split())
    assert vertices == parts * owned
    assert 0 < mappings <= (most or 40_000)


WHOLE = {
    "FullGraph": lambda run: FullGraph(run).features(),
    "Part": lambda run: (run.part(1).feature(), run.part(1).csr()),
    "infer": lambda run: infer(run, [lambda batch: batch.x], batch_edges=10**6),
    "to_data": lambda run: to_data(run, 1),
    "stores": lambda run: (FeatureStore(run)[None, "x", None], GraphStore(run).coo()),
}


@pytest.mark.parametrize("use", WHOLE)
@pytest.mark.parametrize("name", ["nodes/node/features/f0", f"edges/{PLAIN}/indices"])
def test_a_large_file_is_checked_once_it_is_read_whole(tmp_path, name, use):
    write_run(tmp_path, *graphs.ring(600_000), 600_000, 2, features=1)
    flip(8 * 5000, file := tmp_path / f"shards/r/part-00001/{name}.npy")
    next(iter(NeighborLoader(run := graphpipe.open(tmp_path), [1])))  # This reads it in places.
    with pytest.raises(GraphpipeError, match=f"{file} has the wrong checksum"):
        WHOLE[use](run)
