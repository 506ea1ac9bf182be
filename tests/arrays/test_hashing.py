import numpy as np
import pyarrow as pa
import pytest

from graphpipe.arrays.hashing import xxhash64


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([0, -1, 7, 2**63 - 1, -(2**63)]),
        pa.array(["skipped", *(("Zürich 東京 " * 9)[:n] for n in range(90))], pa.large_string())[
            1:
        ],
    ],
    ids=["integers", "strings"],
)
def test_hashes_are_sparks(spark, ids):
    rows = spark.createDataFrame([(value,) for value in ids.to_pylist()], ["id"])
    expected = rows.selectExpr("xxhash64(-3L, id)", "xxhash64(id, 5)").collect()
    found = zip(xxhash64(np.int64(-3), ids), xxhash64(ids, np.int32(5)), strict=True)
    assert list(found) == list(map(tuple, expected))
    assert not len(xxhash64(np.int32(1), ids[:0]))
