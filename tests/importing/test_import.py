"""Whole imports on Spark. How text is read is tested without it, in `test_text.py`."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from graphpipe import InputError
from graphpipe.importing import lines
from graphpipe.importing.importer import prepare
from graphpipe.importing.options import ImportOptions
from tests.importing.files import zipped
from tests.runs import command, read_delta

MATRIX = "%%MatrixMarket matrix coordinate real {}\n% note\n3 3 2\n2 1 0.5\n3 3 1\n"
PATTERN = "%MatrixMarket matrix coordinate pattern symmetric\n% {}\n2 1\n4 3\n"


@pytest.fixture
def read(spark, tmp_path):
    def rows(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        given = ImportOptions(file=str(tmp_path / name), table=str(tmp_path / "table"), **options)
        frame, _ = prepare(given)(spark)
        return [row.asDict() for row in frame.collect()]

    return rows


def ends(rows):
    return sorted((row["src"], row["dst"]) for row in rows)


@pytest.mark.short
def test_parts_become_one_table_and_the_choice_is_explained(spark, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(lines, "_PIECE_BYTES", (64, 64))
    (parts := tmp_path / "a [1]").mkdir()
    rows = "".join(f"{n + 1},{n},{n}\r\n" for n in range(40))
    (parts / "part-0.csv").write_text(f"To_id,From_id,w\r\n{rows}")
    (parts / "part-1.csv.zip").write_bytes(zipped({"x.csv": b"To_id,From_id,w\n1,41,0.5\n2,41,NA"}))
    (parts / "part-2.csv").touch()
    (parts / "_SUCCESS").touch()
    said = command(capsys, "import", parts, tmp_path / "table")
    assert "source is From_id (column 2) and the target is To_id (column 1): their names" in said
    assert "42 vertices and 42 edges, in the columns src bigint, dst bigint, w double" in said
    found = {tuple(row.values()) for row in read_delta(tmp_path / "table").to_pylist()}
    assert found == {(n, n + 1, n) for n in range(40)} | {(41, 1, 0.5), (41, 2, None)}

    (parts / "part-3.csv").write_text("who,whom,w\n1,2,3\n")
    said = command(capsys, "import", parts, tmp_path / "other", status=2)
    assert "part-3.csv starts with 'who,whom,w'" in said.splitlines()[-1]
    assert not (tmp_path / "other").exists()


def test_a_skew_symmetric_matrix_equals_scipys(read, tmp_path):
    rows = [tuple(row.values()) for row in read("m.mtx", MATRIX.format("skew-symmetric"))]
    matrix = scipy.io.mmread(tmp_path / "m.mtx")
    assert sorted(rows) == sorted(zip(matrix.row + 1, matrix.col + 1, matrix.data, strict=True))


def test_a_matrix_whose_size_is_a_comment(read):
    both_ways = [(1, 2), (2, 1), (3, 4), (4, 3)]
    archive = zipped({"readme.html": b"<p>", "g.mtx": PATTERN.format("4 4 2").encode()})
    assert ends(read("g.zip", archive)) == both_ways
    assert ends(read("g.edges", PATTERN.format("2 4 4"))) == both_ways
    whole = "%%MatrixMarket matrix coordinate integer general\n%3 3 2\n2 1 5\n3 3 1\n"
    assert read("m.mtx", whole) == [
        {"src": 2, "dst": 1, "weight": 5},
        {"src": 3, "dst": 3, "weight": 1},
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (MATRIX.format("general").replace("3 3 2", "3 3 5"), "declares 5 entries"),
        (MATRIX.format("hermitian"), "of the kind coordinate"),
        (PATTERN.format("no size"), "--format text"),
    ],
)
def test_a_broken_matrix_is_named(read, content, words):
    with pytest.raises(InputError, match=words):
        read("m.mtx", content)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("wiki-Vote.txt.gz", "7,115 vertices and 103,689 edges"),
        ("wikispeedia_links.tsv", "4,592 vertices and 119,882 edges"),
        ("chesapeake.mtx", "39 vertices and 340 edges"),
    ],
)
def test_published_files(spark, datasets, tmp_path, capsys, name, counts):
    assert counts in command(capsys, "import", datasets / "files" / name, tmp_path / "table")


def test_parquet_and_a_table_that_exists(spark, tmp_path, capsys):
    pq.write_table(pa.table({"To": [2], "From": pa.array([1], pa.int32())}), tmp_path / "e.parquet")
    (tmp_path / "e.csv").write_text("src,dst\na,b\n")
    table = tmp_path / "table"
    command(capsys, "import", tmp_path / "e.parquet", table)
    command(capsys, "import", tmp_path / "e.parquet", table, status=2)
    command(capsys, "import", tmp_path / "e.csv", table, "--mode", "append", status=2)
    command(capsys, "import", tmp_path / "e.csv", tmp_path, status=2)
    assert "Delta table" in command(capsys, "import", table, tmp_path / "again", status=2)
    assert read_delta(table).to_pylist() == [{"src": 1, "dst": 2}]


@pytest.mark.short
def test_parquet_from_pandas(spark, tmp_path, capsys):
    moment = pd.Timestamp("2026-01-02 03:04:05.000006007")
    columns = {
        "user": np.uint64([1, 2]),
        "friend": pd.Categorical([2, 3]),
        "seen": [moment, pd.NaT],
        "zoned": moment.tz_localize("Europe/Zurich"),
        "clock": datetime.time(7, 30),
        "none": None,
    }
    if not pa.__version__.startswith("14."):  # It cannot write float16.
        columns |= {"w": np.float16([0.5, 2]), "x": [np.float16([1, 2]), np.float16([3, 4])]}
    pd.DataFrame(columns, index=[7, 5]).to_parquet(tmp_path / "e.parquet", version="2.6")
    ids = "--src", "user", "--dst", "friend"
    said = command(capsys, "import", tmp_path / "e.parquet", tmp_path / "table", *ids)
    assert "cut to microseconds" in said
    first, second = sorted(read_delta(tmp_path / "table").to_pylist(), key=lambda row: row["src"])
    assert (first["src"], first["dst"], first["seen"]) == (1, 2, moment.floor("us"))
    assert first["zoned"] == moment.floor("us").tz_localize("Europe/Zurich")
    assert (first["clock"][:8], first["none"], second["seen"]) == ("07:30:00", None, None)
    assert (second.get("w", 2), second.get("x", [3, 4])) == (2, [3, 4])


def test_parquet_parts_in_folders_and_of_other_types(read, tmp_path):
    def part(day, **columns):
        (tmp_path / f"e/day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / f"e/day={day}/000000_0")

    part(1, src=[1], dst=[2], w=[3])
    assert read("e") == [{"src": 1, "dst": 2, "w": 3, "day": 1}]
    part(2, dst=pa.array([5], pa.int32()), src=[4], w=[0.5], note=["x"])
    assert read("e") == [
        {"src": 1, "dst": 2, "w": 3, "note": None, "day": 1},
        {"src": 4, "dst": 5, "w": 0.5, "note": "x", "day": 2},
    ]
    part(3, src=["a"], dst=[1])
    with pytest.raises(InputError, match="not alike"):
        read("e")


def test_parquet_ids_as_warehouses_write_them(spark, read, tmp_path, capsys):
    def write(src, dst):
        pq.write_table(pa.table({"src": src, "dst": dst}), tmp_path / "e.parquet")
        return "e.parquet"

    wide = pa.array([decimal.Decimal(-(2**63))], pa.decimal128(38, 0))
    assert ends(read(write(wide, pa.array([5], pa.uint64())))) == [(-(2**63), 5)]
    name = write(pa.array([2**64 - 1], pa.uint64()), [1])
    said = command(capsys, "import", tmp_path / name, tmp_path / "table", status=2)
    assert f"{2**64 - 1} exceeds 64 bits. Pass --ids string" in said.splitlines()[-1]
    assert ends(read(name, ids="string")) == [(str(2**64 - 1), "1")]
    key = uuid.UUID(int=2**127 + 10)
    keys = pa.array([key.bytes], pa.binary(16))
    marked = keys.cast(pa.uuid()) if hasattr(pa, "uuid") else keys
    assert ends(read(write(keys, marked))) == [(key.hex, key.hex)]
