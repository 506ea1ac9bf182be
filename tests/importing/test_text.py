"""Text files as people have them give the clean file's table, or a refusal that names the way."""

import csv
import io
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpipe import InputError
from graphpipe.importing import records, values
from tests.importing.files import PACKERS, read_text, zipped

CLEAN = "src,dst\n1,2\n2,3\n3,1\n1,3\n1,2\n"
EDGES = {"src": [1, 2, 3, 1, 1], "dst": [2, 3, 1, 3, 2]}
BARE = CLEAN.removeprefix("src,dst\n")
TURNED = "2,1\n3,2\n1,3\n3,1\n2,1\n"
NUMBERED = "".join(f"{n},{line}\n" for n, line in enumerate(BARE.split()))


@pytest.fixture
def read(tmp_path):
    def columns(content, name="edges.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        table, columns.said = read_text(tmp_path / name, **options)
        return table.to_pydict()

    return columns


@pytest.mark.short
@pytest.mark.parametrize(
    ("content", "name", "options"),
    [
        ("\ufeff" + CLEAN.upper().replace("\n", "\r\n"), "a [1]*.CSV", {}),
        (BARE.replace("\n", "\r").rstrip(), "edges.csv", {}),
        ('\n"Source", "Target"\n"1", 2\n\n,\n2 ,3\n# note\n3,1\n1,3\n1,2\n \n', "edges.csv", {}),
        (CLEAN.replace("src,dst", "user,friend").replace("\n", ",\n"), "edges.csv", {}),
        ("# a b\n" + BARE.replace(",", " \t "), "_edges.txt", {}),
        ("# dst,src\n" + TURNED, "edges.csv", {}),
        ("My graph\n\n" + CLEAN.replace(",", ";"), "edges.csv", {}),
        ("My graph;\n;\n" + BARE.replace(",", ";"), "edges.csv", {}),
        ("Title,2026\n" + CLEAN, "edges.csv", {"skip": 1}),
        ("sep=;\n" + BARE.replace(",", ";"), "edges.csv", {}),
        (BARE.replace(",", ", "), "edges.txt", {}),
        (BARE.replace(",", "::"), "edges.dat", {"separator": "::"}),
        ("".join(f",{line}\n" for line in BARE.split()), "edges.csv", {}),
        (",user,friend\n" + NUMBERED, "edges.csv", {}),
        (",0,1\n" + NUMBERED, "edges.csv", {}),
        ('"","user","friend"\n' + NUMBERED, "edges.csv", {}),
        ("Unnamed: 0,src,dst\n" + NUMBERED, "edges.csv", {}),
        (CLEAN.encode("utf-16"), "edges.csv", {"encoding": "UTF-16"}),
        (CLEAN.encode("utf-16"), "edges.csv", {}),
        (CLEAN.encode("utf-8-sig"), "edges.csv", {"encoding": "utf-8-sig"}),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(read, content, name, options):
    assert read(content, name, **options) == EDGES
    assert "The source is" in read.said


@pytest.mark.parametrize(
    "header",
    [
        *("dst,src", "to_id,from_id", "TargetNode,SourceNode", "node_to,node_from", "end,start"),
        *("TOSTATION,FROMSTATION", "destination,origin", "recipient,sender", "node2,node1"),
        *("target,user", "user,source", ":END_ID(Movie),:START_ID(Person)", "~to,~from"),
    ],
)
def test_names_that_say_a_direction_win_over_position(read, header):
    assert read(f"{header}\n{TURNED}") == EDGES
    assert "(column 2) and the target" in read.said


@pytest.mark.parametrize(
    ("header", "first"),
    [
        ("id,from_id,to_id", {"src": 7, "dst": 8, "id": 1}),
        ("id,to_user,from_user", {"src": 8, "dst": 7, "id": 1}),
        (":START_ID,:END_ID,:TYPE", {"src": 1, "dst": 7, "type": 8}),
        ("start_time,end_id,start_id", {"src": 8, "dst": 7, "start_time": 1}),
        ("id,valid_from,valid_to", {"id": 1, "valid_from": 7, "valid_to": 8}),
        ("id,total,target", {"id": 1, "total": 7, "target": 8}),
        ("age,personId:ID(P),:LABEL", {"id": 7, "age": 1, "label": 8}),
    ],
)
def test_edges_and_vertices_are_told_apart(read, header, first):
    assert read(f"{header}\n1,7,8\n") == {name: [value] for name, value in first.items()}
    assert ("vertex list" in read.said) == ("src" not in first)


def test_one_named_end_is_enough(read):
    assert read(f"b,a\n{TURNED}", src="A") == EDGES
    assert "--src says so" in read.said


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        ("1;2;0,5\n2;3;1,5\n", "edges.csv", "--separator ';'"),
        ("src;dst;w\n1;2;3\n2;3;0,5\n", "edges.csv", "Line 3 .* --decimal ','"),
        ("My graph,2026\n" + CLEAN, "edges.csv", "--skip 1"),
        ("My graph,\nuser,friend\n" + BARE, "edges.csv", "--skip 1"),
        ("Graph,2026\n1,2\n2,3\n", "edges.csv", "--skip"),
        ("My graph\n" + BARE, "edges.csv", "Line 1 .* --skip a title"),
        ("who,whom\nann,bo\ncy,di\n", "edges.csv", "--header or --no-header"),
        ("n,who,whom\n1,2,3\n", "edges.csv", "--src and --dst"),
        ("id,start,end\n1,2,3\n", "edges.csv", "--src and --dst"),
        ("a,b,from_city,to_city\n1,2,3,4\n", "edges.csv", "--src and --dst"),
        (",friend,w\n50,2,3\n20,3,4\n", "edges.csv", "column_1, friend, w. Choose"),
        (CLEAN.encode() + b"Z\xfcrich,1\n", "edges.csv", "Line 7 .* --encoding"),
        (PACKERS[".gz"]("", CLEAN.encode()), "edges.csv", "its ending"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "g.zip", "a.csv, b.csv. Choose with --member"),
        (CLEAN + "\n4\n", "edges.csv", "Line 8 .* '4', does not have 2 fields"),
        (CLEAN + '4,"5\n', "edges.csv", "Line 7 .* quote"),
        (CLEAN + "4,\n", "edges.csv", "Line 7 .* empty id"),
        (CLEAN + CLEAN, "edges.csv", "Line 7 .* repeats the header"),
        (CLEAN + "Total,5\n", "edges.csv", "Line 7 .* --ids string"),
        ("src,dst\n1,NA\n2,3\n", "edges.csv", "Line 2 .* --ids string"),
        ("src,dst\n1.0,2\n2.0,1e+05\n", "edges.csv", "Line 2 .* --ids string"),
        (CLEAN + "#N/A,5\n", "edges.csv", "Line 7 .* spreadsheet's error"),
        ("src,dst\nann,#cats\n#cats,bo\n", "edges.csv", "Line 3 .* comment or data"),
        ("src,dst\n", "edges.csv", "has no rows"),
        ("", "edges.csv", "no line of data"),
    ],
)
def test_what_is_broken_or_ambiguous_is_named(read, content, name, words):
    with pytest.raises(InputError, match=words):
        read(content, name)


@pytest.mark.short
@pytest.mark.parametrize("ending", list(PACKERS)[1:])
def test_a_packed_file_is_read_whole_or_refused(read, ending):
    packed = PACKERS[ending]("edges.csv", CLEAN.encode())
    assert read(packed, f"edges.csv{ending}") == EDGES
    for broken in (packed[: len(packed) // 2], CLEAN.encode()):
        with pytest.raises(InputError, match="Cannot read"):
            read(broken, f"edges.csv{ending}")


def test_members_of_an_archive_are_chosen_by_name_or_pattern(read):
    archive = zipped({"g/e1.csv": CLEAN, "g/e2.csv": "src,dst\n5,6\n", "g/v.csv": "id\n1\n"})
    assert read(archive, "g.zip", member="e1.csv") == EDGES
    assert read(archive, "g.zip", member="g/e*")["dst"] == [*EDGES["dst"], 6]


def test_konect(read):
    assert read("% sym unweighted\n% 5 3 3\n" + BARE.replace(",", " "), "out.g") == EDGES
    assert "is undirected. Partition it with --undirected" in read.said
    assert read("% bip posweighted\n1 2 1\t99\n", "out.g")["column_4"] == [99]
    assert "two node types" in read.said
    assert read("%C3%89\tB\nB\t%C3%89\n", "links.tsv")["src"] == ["%C3%89", "B"]


@pytest.mark.short
def test_ids_and_values_stay_as_written(read):
    text = 'src,dst,W (kg),zip,n\n007,7,+1.5,01,1\n"a, ""b""",Zürich,2,10,\n#x,5" disk,1e3,5,2\n'
    assert read(text.encode("cp1252"), comment="", encoding="windows-1252") == {
        "src": ["007", 'a, "b"', "#x"],
        "dst": ["7", "Zürich", '5" disk'],
        "w_kg": [1.5, 2, 1000],
        "zip": ["01", "10", "5"],
        "n": [1, None, 2],
    }
    assert read("ID\tAge\n5\t30\n", "people.tsv") == {"id": [5], "age": [30]}
    assert read(f"{2**64 - 1},1\n") == {"src": [str(2**64 - 1)], "dst": ["1"]}


def test_words_for_no_value_are_null_among_numbers_alone(read):
    text = "id;n;w;land;all\n1;NA;0,5;NA;NA\n2;3;\\N;CH;NA\n3;NULL;-2;DE;NA\n"
    assert read(text, decimal=",") == {
        "id": [1, 2, 3],
        "n": [None, 3, None],
        "w": [0.5, None, -2],
        "land": ["NA", "CH", "DE"],
        "all": ["NA"] * 3,
    }
    assert read(text, decimal=".")["w"] == ["0,5", "\\N", "-2"]
    assert read('id,w\n1,"1,234.5"\n2,7\n')["w"] == [1234.5, 7]
    assert read("id;w\n1;1.234,5\n2;1 000,25\n", decimal=",")["w"] == [1234.5, 1000.25]
    assert read("id,w\n1,5\n2,#DIV/0!\n3,6\n")["w"] == ["5", "#DIV/0!", "6"]
    assert "Line 3" in read.said


def test_parts_share_their_types_whatever_their_headers(tmp_path):
    parts = {
        "day=1/part-0.csv": "src,dst,w\n",
        "day=1/part-1.csv": "src,dst,w\n1,2,3\n",
        "day=2/part-2.csv": "W,Dst,Src\n0.5,b,a\n",
        "day=2/part-3.csv": "5,6,\n",
        "README.txt": "Edges",
        "day=2/.part-3.csv.crc": "\0",
        "_temporary/0/part-4.csv": "7,8,9\n",
    }
    for name, content in parts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    expected = {"src": ["1", "a", "5"], "dst": ["2", "b", "6"], "w": [3, 0.5, None]}
    assert read_text(tmp_path, ids="string")[0].to_pydict() == expected | {"day": [1, 2, 2]}
    assert read_text(tmp_path / "*/part-?.csv", ids="string")[0].to_pydict() == expected
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "*.tsv")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [3, 50, 2**20])
def test_quoted_line_breaks_wherever_a_read_ends(read, monkeypatch, end, size):
    monkeypatch.setattr(records, "_READ", size)
    text = end.join(["src,dst,note", *(f'{n},é{n},"a{end}{end}# ""b"",c"' for n in range(10))])
    found = read(text)
    assert found["dst"] == [f"é{n}" for n in range(10)]
    assert found["note"] == ['a\n\n# "b",c'] * 10
    with pytest.raises(InputError, match=r"Line 33 .* '4', does not have"):
        read(f"{text}{end}{end}4")
    with pytest.raises(InputError, match=r"Line 32 .* quote"):
        read(f'{text}{end}4,5,"a{end}6,7,b{end}')


def test_an_open_quote_is_refused_with_any_separator(read):
    with pytest.raises(InputError, match=r"Line 2 .* quote"):
        read('1::2::a\n1::2::"b', separator="::")


def test_a_type_may_change_on_the_last_line(read, monkeypatch):
    monkeypatch.setattr(records, "_READ", 50)
    found = read("src,dst,w,n\n" + "7,2,3,4\n" * 1100 + f"007,{10**19},0.5,x\n")
    assert [column[0] for column in found.values()] == ["7", "2", 3, "4"]
    assert [column[-1] for column in found.values()] == ["007", str(10**19), 0.5, "x"]


def test_a_line_has_a_limit(read, monkeypatch):
    monkeypatch.setattr(records, "_READ", 10)
    monkeypatch.setattr(records, "_LONGEST", 100)
    with pytest.raises(InputError, match="over 16 MiB"):
        read("1,2\n1," + "2" * 200)


@given(
    st.lists(st.text('ab,; \t\n"é', min_size=1).filter(lambda t: t == t.strip()), min_size=1),
    st.sampled_from(",;\t "),
)
def test_fields_are_those_that_python_wrote(row, separator):
    quoting = csv.QUOTE_ALL if separator == " " else csv.QUOTE_MINIMAL
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
    line = records.Records(None, pa.array([text.getvalue()[:-2]]), [1])
    found = records.Dialect(separator, "", None).columns(line, len(row))
    assert [column[0].as_py() for column in found] == row


def test_integers_are_those_that_come_back_as_written():
    integers = [str(n) for n in (0, -5, 10, 99, 2**63 - 1, -(2**63))]
    others = [str(2**63), str(-(2**63) - 1), "9" * 30, "1" * 20, "1.5", "x", "", "-", "-0", "07"]
    found = dict(values.kinds_of(pa.array([*integers, *others, "+7", "0x1", "٣"]), "."))
    assert found["integer"].tolist() == list(range(len(integers)))


def test_with_no_header_the_ends_are_the_columns_that_share_values(read):
    found = read("ann\tknows\tbo\nbo\tknows\tcy\n", "triples.tsv")
    assert found == {"src": ["ann", "bo"], "dst": ["bo", "cy"], "column_2": ["knows"] * 2}
    for time in ("2022-06-17T13:56:07", "1289241911"):
        found = read(f"{time},91,82\n{time},82,7\n")
        assert (found["src"], found["dst"]) == ([91, 82], [82, 7])
    assert read("1,20,2\n2,30,1\n")["dst"] == [20, 30]
    for text in ("ann,knows,bo\ncy,knows,di\n", "2022-06-17T13:56:07,91,82\n"):
        with pytest.raises(InputError, match="--src and --dst"):
            read(text)


def test_labels_are_a_vertex_list(read):
    labels = {"id": [0, 1, 2], "label": [1, 0, 1]}
    assert read("node label\n0 1\n1 0\n2 1\n", "labels.txt") == labels
    for name in ("node_id", "paper"):
        assert read(f"{name},label\n0,1\n1,0\n2,1\n", vertices=True) == labels
    assert read("node,neighbor\n" + BARE) == EDGES


def test_times(read):
    times = ["2024-03-01 10:00:00", "2024-03-01T11:00+01:00", "2024-03-01T10:00:00.000000001Z"]
    rows = "".join(f"1,2,{time},1289241911.72836,2024-03-01,2024-02-30\n" for time in times)
    found = read("src,dst,at,epoch,day,odd\n" + rows)
    assert found["at"] == [datetime(2024, 3, 1, 10, tzinfo=UTC)] * 3
    assert found["epoch"][0] == 1289241911.72836
    assert (found["day"][0], found["odd"][0]) == (date(2024, 3, 1), "2024-02-30")
    found = read("id,day,local\n1,2024/03/01,01/03/2024\n")
    assert (found["day"], found["local"]) == ([date(2024, 3, 1)], ["01/03/2024"])
    assert "local stays text" in read.said


def test_vectors_and_booleans(read):
    assert read('id,x,ok\n1,"0.1,0.5,0.3",True\n2,"[1, -2, 3e+2]",FALSE\n3,,\n') == {
        "id": [1, 2, 3],
        "x": [[0.1, 0.5, 0.3], [1, -2, 300], None],
        "ok": [True, False, None],
    }
    assert read('id,n\n1,"1,234,567"\n', decimal=".")["n"] == ["1,234,567"]


@pytest.mark.parametrize("ids", [[1, 2, 3], ["ann", "bo", "cy"]])
def test_a_header_in_a_file_of_its_own(tmp_path, ids):
    (tmp_path / "header.csv").write_text(":END_ID,:START_ID\n")
    (tmp_path / "a.csv").write_text(f"{ids[1]},{ids[0]}\n")
    (tmp_path / "part-1.csv").write_text(f"{ids[2]},{ids[1]}\n")
    assert read_text(tmp_path)[0].to_pydict() == {"src": ids[:2], "dst": ids[1:]}
