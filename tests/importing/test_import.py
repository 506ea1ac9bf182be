import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from graphpipe import InputError
from graphpipe.cli import main
from graphpipe.importing.importer import prepare
from graphpipe.importing.options import ImportOptions
from tests.runs import read_delta

CLEAN = "src,dst\n1,2\n2,3\n3,1\n1,3\n1,2\n"
ROWS = [(1, 2), (2, 3), (3, 1), (1, 3), (1, 2)]
BARE = CLEAN.removeprefix("src,dst\n")
MATRIX = "%%MatrixMarket matrix coordinate real {}\n% note\n3 3 2\n2 1 0.5\n3 3 1\n"


@pytest.fixture
def read(spark, tmp_path):
    def rows(content, name="edges.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        given = ImportOptions(file=str(tmp_path / name), table=str(tmp_path / "table"), **options)
        frame, _ = prepare(given)(spark)
        return frame.columns, [tuple(row) for row in frame.collect()]

    return rows


@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        ("\ufeff" + CLEAN.upper().replace("\n", "\r\n"), "a [1]*.CSV", {}),
        (BARE.replace("\n", "\r").rstrip(), "edges.csv", {}),
        ('\n"Source", "Target"\n"1", 2\n\n,\n2 ,3\n# note\n3,1\n1,3\n1,2\n \n', "edges.csv", {}),
        ("dst,src\n2,1\n3,2\n1,3\n3,1\n2,1\n", "edges.csv", {}),
        (CLEAN.replace("src,dst", "user,friend").replace("\n", ",\n"), "edges.csv", {}),
        (gzip.compress(("# a b\n" + BARE.replace(",", " \t ")).encode()), "edges.txt.gz", {}),
        ("My graph\n" + CLEAN.replace(",", ";"), "edges.csv", {"separator": ";", "skip": 1}),
    ],
    ids=["windows", "mac", "loose", "swapped", "own names", "snap", "options"],
)
def test_a_file_as_people_save_it_equals_the_clean_one(read, content, name, options):
    assert read(content, name, **options) == (["src", "dst"], ROWS)


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (CLEAN.replace(",", ";"), "edges.csv", "--separator ';'"),
        (BARE.replace(",", ", "), "edges.txt", "--separator ','"),
        ("My graph\n" + CLEAN, "edges.csv", "--skip 1"),
        ("My graph\n" + BARE, "edges.csv", "Line 1 .* --skip a title"),
        ("who,whom\nann,bo\ncy,di\n", "edges.csv", "--header or --no-header"),
        ("n,who,whom\n1,2,3\n", "edges.csv", "--src and --dst"),
        (CLEAN.encode("utf-16"), "edges.csv", "not UTF-8"),
        (CLEAN.encode() + b"Z\xfcrich,1\n", "edges.csv", "Line 7 .* not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "edges.csv.gz", "Cannot read"),
        (CLEAN + "\n4\n", "edges.csv", "Line 8 .* '4', does not have 2 fields"),
        (CLEAN + '4,"5\n', "edges.csv", "Line 7 .* quote"),
        (CLEAN + "4,\n", "edges.csv", "Line 7 .* empty id"),
        (CLEAN + CLEAN, "edges.csv", "Line 7 .* repeats the header"),
        (CLEAN + "Total,5\n", "edges.csv", "Line 7 .* --ids string"),
        ("src,dst\n1.0,2\n2.0,1e+05\n", "edges.csv", "Line 2 .* --ids string"),
        (CLEAN + "#N/A,5\n", "edges.csv", "Line 7 .* spreadsheet's error"),
        ("src,dst\nann,#cats\n#cats,bo\n", "edges.csv", "Line 3 .* comment or data"),
        (MATRIX.format("general").replace("3 3 2", "3 3 5"), "m.mtx", "declares 5 entries"),
        (MATRIX.format("hermitian"), "m.mtx", "of the kind coordinate"),
    ],
)
def test_what_is_broken_or_ambiguous_is_named(read, content, name, words):
    with pytest.raises(InputError, match=words):
        read(content, name)


def test_ids_and_values_stay_as_written(read):
    text = 'src,dst,W (kg),zip,n\n007,7,1.5,01,1\n"a, ""b""",Zürich,2,10,\n#x,1,3,5,2\n'
    columns, rows = read(text, comment="")
    assert columns == ["src", "dst", "w_kg", "zip", "n"]
    assert rows == [
        ("007", "7", 1.5, "01", 1),
        ('a, "b"', "Zürich", 2.0, "10", None),
        ("#x", "1", 3.0, "5", 2),
    ]
    assert read("ID\tAge\n5\t30\n", "people.tsv") == (["id", "age"], [(5, 30)])


def test_a_skew_symmetric_matrix_equals_scipys(read, tmp_path):
    _, rows = read(MATRIX.format("skew-symmetric"), "m.mtx")
    matrix = scipy.io.mmread(tmp_path / "m.mtx")
    assert sorted(rows) == sorted(zip(matrix.row + 1, matrix.col + 1, matrix.data, strict=True))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("wiki-Vote.txt.gz", "7,115 vertices and 103,689 edges"),
        pytest.param(
            "wikispeedia_links.tsv", "4,592 vertices and 119,882 edges", marks=pytest.mark.slow
        ),
        ("chesapeake.mtx", "39 vertices and 340 edges"),
    ],
)
def test_published_files(spark, datasets, tmp_path, capsys, name, counts):
    assert main(["import", str(datasets / "files" / name), str(tmp_path / "table")]) == 0
    assert counts in capsys.readouterr().out


def test_parquet_and_a_table_that_exists(spark, tmp_path):
    pq.write_table(pa.table({"From": pa.array([1], pa.int32()), "To": [2]}), tmp_path / "e.parquet")
    (tmp_path / "e.csv").write_text("src,dst\na,b\n")
    table = str(tmp_path / "table")
    assert main(["import", str(tmp_path / "e.parquet"), table]) == 0
    assert main(["import", str(tmp_path / "e.parquet"), table]) == 2
    assert main(["import", str(tmp_path / "e.csv"), table, "--mode", "append"]) == 2
    assert main(["import", str(tmp_path / "e.csv"), str(tmp_path)]) == 2
    assert read_delta(table).to_pylist() == [{"src": 1, "dst": 2}]
