"""Whole imports. How text is read is tested in `test_text.py`."""

import datetime
import decimal
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from graphpipe import InputError
from graphpipe.settings.config import load_settings
from tests.importing.files import read_text, zipped
from tests.runs import command, read_delta

MATRIX = "%%MatrixMarket matrix coordinate real {}\n% note\n3 3 2\n2 1 0.5\n3 3 1\n"
PATTERN = "%MatrixMarket matrix coordinate pattern symmetric\n% {}\n2 1\n4 3\n"


@pytest.fixture
def read(tmp_path):
    def rows(name, content=None, **options):
        if content is not None:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return read_text(tmp_path / name, **options)[0].to_pylist()

    return rows


def ends(rows):
    return sorted((row["src"], row["dst"]) for row in rows)


@pytest.mark.short
def test_parts_become_one_table_and_the_choice_is_explained(tmp_path, capsys):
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
def test_published_files(datasets, tmp_path, capsys, name, counts):
    assert counts in command(capsys, "import", datasets / "files" / name, tmp_path / "table")


def test_parquet_and_a_table_that_exists(tmp_path, capsys):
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
def test_parquet_from_pandas(tmp_path, capsys):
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
    command(capsys, "import", tmp_path / "e.parquet", tmp_path / "table", *ids)
    first, second = sorted(read_delta(tmp_path / "table").to_pylist(), key=lambda row: row["src"])
    assert (first["src"], first["dst"], first["seen"]) == (
        1,
        2,
        moment.floor("us").tz_localize("UTC"),
    )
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


def test_parquet_ids_as_warehouses_write_them(read, tmp_path, capsys):
    def write(src, dst):
        pq.write_table(pa.table({"src": src, "dst": dst}), tmp_path / "e.parquet")
        return "e.parquet"

    wide = pa.array([decimal.Decimal(-(2**63))], pa.decimal128(38, 0))
    assert ends(read(write(wide, pa.array([5], pa.uint64())))) == [(-(2**63), 5)]
    name = write(pa.array([2**64 - 1], pa.uint64()), [1])
    said = command(capsys, "import", tmp_path / name, tmp_path / "table", status=2)
    assert "exceeds 64 bits, pass --ids string" in said.splitlines()[-1]
    assert ends(read(name, ids="string")) == [(str(2**64 - 1), "1")]
    key = uuid.UUID(int=2**127 + 10)
    keys = pa.array([key.bytes], pa.binary(16))
    marked = keys.cast(pa.uuid()) if hasattr(pa, "uuid") else keys
    assert ends(read(write(keys, marked))) == [(key.hex, key.hex)]


def test_an_append_takes_the_tables_types_or_names_the_column(tmp_path, capsys):
    def run(text, mode="append", status=0):
        (file := tmp_path / "e.csv").write_text(text)
        return command(capsys, "import", file, tmp_path / "table", "--mode", mode, status=status)

    run("1,2,2.5,gift\n")
    run("2,3,4,\n")
    run("3,4,5,007\n")
    assert "column_3 is double in the table" in run("4,5,much,gift\n", status=2)
    assert "no column column_5" in run("4,5,1,gift,1\n", status=2)
    rows = sorted(tuple(row.values()) for row in read_delta(tmp_path / "table").to_pylist())
    assert rows == [(1, 2, 2.5, "gift"), (2, 3, 4, None), (3, 4, 5, "007")]
    run("src,dst\na,b\n", "overwrite")
    run("1,2\n")
    assert ends(read_delta(tmp_path / "table").to_pylist()) == [("1", "2"), ("a", "b")]


def test_a_fault_while_writing_leaves_the_table_as_it_was(tmp_path, capsys):
    (parts := tmp_path / "parts").mkdir()
    for name, src in {"a.pq": 1, "b.pq": 2**64 - 1}.items():
        pq.write_table(pa.table({"src": np.uint64([src]), "dst": [2]}), parts / name)
    command(capsys, "import", parts, table := tmp_path / "table", status=2)
    command(capsys, "import", parts / "a.pq", table)
    command(capsys, "import", parts, table, "--mode", "overwrite", status=2)
    assert read_delta(table).to_pylist() == [{"src": 1, "dst": 2}]


def test_neo4js_id_spaces_become_node_types(tmp_path, capsys):
    (tmp_path / "e.csv").write_text(":START_ID(Person)|:END_ID(Post)\n1|1\n")
    said = command(capsys, "import", tmp_path / "e.csv", tmp_path / "table")
    assert "Next: graphpipe partition --config" in said
    lines = said[said.index("nodes:") :].splitlines()[:3]
    (config := tmp_path / "graph.yaml").write_text("\n".join(lines))
    settings = load_settings({"parts": 2}, str(config), output=str(tmp_path / "out"))
    assert [edges.type for edges in settings.edges] == [("person", "to", "post")]


def test_an_import_needs_no_spark(tmp_path):
    (tmp_path / "e.csv").write_text("1,2\n")
    program = (
        "import sys; from graphpipe.cli import main; "
        "assert main(['import', *sys.argv[1:]]) == 0; assert 'pyspark' not in sys.modules"
    )
    arguments = [tmp_path / "e.csv", (tmp_path / "table").as_uri()]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)


@pytest.mark.short
def test_spark_reads_every_type(spark, tmp_path, capsys):
    text = 'src,dst,at,day,x,ok\n1,2,1970-01-01 00:00:01,2024-03-01,"0.5,1,2",True\n'
    (tmp_path / "e.csv").write_text(text)
    command(capsys, "import", tmp_path / "e.csv", tmp_path / "table")
    rows = spark.read.format("delta").load(str(tmp_path / "table"))
    (row,) = rows.selectExpr("src", "unix_micros(at)", "day", "x", "ok").collect()
    assert tuple(row) == (1, 10**6, datetime.date(2024, 3, 1), [0.5, 1, 2], True)
