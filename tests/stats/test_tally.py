from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphpipe.blocks.datasets import FileDataset
from graphpipe.blocks.runners import InProcessRunner
from graphpipe.stats.tally import NOT_LOOPS, End, tally
from graphpipe.storage import Location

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
    for name, rows in enumerate([edges[:3000], edges[:0], edges[3000:]]):
        pq.write_table(rows, tmp_path / f"edges/{name}.parquet", row_group_size=400)
    root = Location.parse(tmp_path)
    ends = {
        "out": End(root / "edges", 4000, "src"),
        "in": End(root / "edges", 4000, "dst", NOT_LOOPS),
    }
    result = tally(InProcessRunner(), ends, 1000, root / "counts", root / "scratch")

    counts = pq.read_table(tmp_path / "counts").to_pydict()
    assert sorted(counts["id"]) == sorted({*src, *dst})
    assert +Counter(dict(zip(counts["id"], counts["out"], strict=True))) == Counter(src)
    expected = Counter(d for s, d in zip(src, dst, strict=True) if s != d)
    assert +Counter(dict(zip(counts["id"], counts["in"], strict=True))) == expected

    answers, heard = FileDataset(root / "answers", range(result.buckets)), []
    for bucket in range(result.buckets):
        own = pq.read_table(tmp_path / f"counts/{bucket}.parquet")["id"].to_pylist()
        result.answer(bucket, np.array([ids.index(i) for i in own]), answers)
        heard.append(len(result.heard.load(bucket)["code"]))
    returned = np.concatenate([result.values(chunk, answers) for chunk in result.chunks_of("in")])
    assert [ids[n] for n in returned] == dst
    assert max(heard) < 2 * np.mean(heard)  # Although one id has half the targets.
