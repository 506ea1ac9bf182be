from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphpipe.blocks.exchange import HERE, Listed
from graphpipe.blocks.runner import Runner
from graphpipe.stages.degrees.counts import NOT_LOOPS, End, IdTable, NodeType, count_ids
from graphpipe.storage.location import Location

IDS = {
    "integers": [-1, -(2**63), 2**63 - 1, *range(300)],
    "strings": ["", "007", "7", "Zürich", "a b", *(f"page/{n}" for n in range(300))],
}


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
def test_counts_are_exact_and_values_return_to_their_rows(tmp_path, ids):
    rng = np.random.default_rng(0)
    src = [ids[n] for n in rng.integers(len(ids), size=4000)]
    dst = [ids[n] for n in rng.integers(len(ids), size=4000) * (rng.random(4000) < 0.5)]
    edges = pa.table({"src": src, "dst": dst})
    (tmp_path / "edges").mkdir()
    for first in range(0, 4000, 400):
        pq.write_table(edges[first : first + 400], tmp_path / f"edges/{first:04}.parquet")
    root, runner = Location.parse(tmp_path), Runner()
    files, sizes = (
        [root / "edges" / n for n in (root / "edges").names()],
        {"src": 32_000, "dst": 32_000},
    )
    table = IdTable(files, sizes, (End("src", 0, "out"), End("dst", 0, "in", NOT_LOOPS)))
    id_type = "string" if isinstance(ids[0], str) else "int64"
    routes = count_ids(runner, [table], [NodeType(id_type, root / "counts")], 1000)

    counts = pq.read_table(tmp_path / "counts").to_pydict()
    assert sorted(counts["id"]) == sorted({*src, *dst})
    assert +Counter(dict(zip(counts["id"], counts["out"], strict=True))) == Counter(src)
    expected = Counter(d for s, d in zip(src, dst, strict=True) if s != d)
    assert +Counter(dict(zip(counts["id"], counts["in"], strict=True))) == expected

    def answer(block, requests):
        own = pq.read_table(tmp_path / f"counts/{block.number}.parquet")["id"].to_pylist()
        return requests.answered(np.array([ids.index(i) for i in own])), Listed(len(requests.code))

    answers, asked_of = runner.run(answer, HERE, routes.requests[1].each)
    returned = runner.run(lambda a, b: Listed(a.answered(b)), routes.asked[1].each, answers.each)
    assert [ids[n] for n in np.concatenate(returned)] == dst
    assert max(asked_of) < 2 * np.mean(asked_of)  # Although one id has half the targets.
