"""Which files have changed, by a table's log alone."""

import hashlib
import json
import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from graphpipe.errors import UnknownChangeError
from graphpipe.stages.changes.log import changed_files
from graphpipe.stages.inputs.delta import Pin
from graphpipe.storage.location import Location
from tests.runs import delta


@pytest.fixture
def edges(tmp_path):
    for first in (0, 2, 4):
        delta(tmp_path, "append", src=[first, first + 1], dst=[9, 9])
    return tmp_path


def entry(table, version):
    return table / f"_delta_log/{version:020}.json"


def since(table, version=2, commit=None):
    now = Pin("edges", "id", DeltaTable(table).version())
    changed = changed_files(Location.parse(table), Pin("edges", "id", version, commit), now)
    return sorted(kind for action in changed.actions[2:] for kind in action)


def test_only_files_whose_rows_came_or_went_count(edges):
    assert since(edges, commit=hashlib.sha256(entry(edges, 2).read_bytes()).hexdigest()) == []
    delta(edges, "append", src=[7], dst=[7])
    DeltaTable(edges).delete("src = 7")
    assert since(edges) == []
    DeltaTable(edges).delete("src = 0")
    DeltaTable(edges).optimize.compact()
    assert since(edges) == ["add", "remove"]
    wider = pa.table({"src": [1], "dst": [2], "note": ["new"]})
    write_deltalake(edges, wider, mode="append", schema_mode="merge")
    assert since(edges) == ["add", "add", "remove"]


def add_again(edges):
    lines = entry(edges, 2).read_text().splitlines()
    entry(edges, 3).write_text(next(line for line in lines if "add" in json.loads(line)))


def restore_a_compacted_file(edges):
    delta(edges, "append", src=[7], dst=[7])
    DeltaTable(edges).optimize.compact()
    DeltaTable(edges).restore(3)


def clean_the_log(edges):
    delta(edges, "append", src=[7], dst=[7])
    DeltaTable(edges).create_checkpoint()
    for version in range(3):
        entry(edges, version).unlink()


def retype(edges):
    rows = pa.table({"src": ["1"], "dst": [2]})
    write_deltalake(edges, rows, mode="overwrite", schema_mode="overwrite")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (add_again, "does not add up"),
        (restore_a_compacted_file, "restored after it was compacted"),
        (clean_the_log, "no longer has version 2"),
        (retype, "columns of edges have changed"),
    ],
)
def test_what_the_log_cannot_tell_is_never_guessed(edges, change, words):
    change(edges)
    with pytest.raises(UnknownChangeError, match=words):
        since(edges)


def test_a_copy_with_another_history_is_told(edges, tmp_path_factory):
    copy = shutil.copytree(edges, tmp_path_factory.mktemp("copy") / "edges")
    for table, vertex in ((edges, 7), (copy, 8)):
        delta(table, "append", src=[vertex], dst=[vertex])
    with pytest.raises(UnknownChangeError, match="another history"):
        since(copy, 3, hashlib.sha256(entry(edges, 3).read_bytes()).hexdigest())
