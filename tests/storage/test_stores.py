"""What graphpipe needs of a store, held against each of them."""

import contextlib
import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from benchmarks.seaweed import free_ports
from graphpipe.errors import BusyError, InputError, StorageError
from graphpipe.format.lease import Lease
from graphpipe.storage import background, location, retries
from graphpipe.storage.backends import gcs, hdfs
from graphpipe.storage.backends.base import OpenFile
from graphpipe.storage.delta_tables import log_of, snapshot
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_files, remove_where

REMOTE = ["s3", *(pytest.param(name, marks=pytest.mark.ci) for name in ("gcs", "azure", "hdfs"))]


@pytest.fixture(params=["disk", "volume", *REMOTE])
def folder(request, reach, monkeypatch):
    if request.param != "volume":
        return reach(request.param)
    monkeypatch.setattr(location, "VOLUMES", (mount := reach("disk")).path)
    for module, name in [(os, "fsync"), (pa, "memory_map")]:  # A mounted bucket may lack these.
        monkeypatch.delattr(module, name)
    return mount


def test_a_listing_has_the_folders_that_only_their_files_show(folder):
    names = ["a/b/c.npy", "a/b-c", "a/d e/é=1%41+", "ab", "empty"]
    for name in names:
        (folder / name).write_text(name * (name != "empty"))
    assert folder.names() == ["a", "ab", "empty"]
    assert (folder / "a").names() == ["b", "b-c", "d e"]
    assert folder.files() == {name: len(name.encode()) * (name != "empty") for name in names}
    assert [(folder / name).is_folder() for name in ("a", "a/b", "ab", "empty")] == [1, 1, 0, 0]
    assert (folder / "a/d e/é=1%41+").read_text() == "a/d e/é=1%41+"
    assert (folder / "empty").read_text() == ""
    assert abs((folder / "ab").modified() - time.time()) < 600
    for name in ("nothing", "a/nothing/below", "ab/below"):
        assert not (folder / name).exists()
        assert (folder / name).names() == []
    assert (folder / "ab").names() == []
    for read in ((folder / "nothing").read_text, (folder / "nothing").stream):
        with pytest.raises(FileNotFoundError):
            read()


def test_a_file_shows_only_once_it_is_whole(folder):
    data, file = os.urandom(9 * 2**20), folder / "a/file"
    with file.create() as stream:
        stream.write(data)
        assert not file.exists()
    with file.open() as stream:
        stream.seek(5_000_000)
        assert (stream.read(10), stream.size()) == (data[5_000_000:5_000_010], len(data))

    def fail():
        with file.create() as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert b"".join(file.pieces()) == data
    assert list(folder.files()) == ["a/file"]


def test_uploads_in_the_background_are_there_on_leaving_and_go_together(folder):
    files = [folder / f"{number % 3}/{number}" for number in range(20)]
    with background.uploading():
        for file in files[:10]:
            file.write_bytes(file.name.encode())
        for file in files[10:]:
            file.write_text(file.name)
    assert [file.read_text() for file in files] == [file.name for file in files]
    remove_files([*files[1:], folder / "nothing"])
    assert list(folder.files()) == ["0/0"]


def test_a_file_is_read_by_range_and_in_pieces(folder, monkeypatch):
    (file := folder / "file").write_bytes(data := os.urandom(5000))
    assert [file.read_bytes(range(n, 5000)) for n in (0, 4999)] == [data, data[4999:]]
    monkeypatch.setattr(location, "PIECE_BYTES", 1000)
    assert list(file.pieces()) == [data[start:][:1000] for start in range(0, 5000, 1000)]
    with pytest.raises(FileNotFoundError):
        list((folder / "nothing").pieces())


def test_ranges_are_asked_for_together_and_retried_alone(monkeypatch):
    together, asked = threading.Barrier(3, timeout=30), []

    def fetch(start, count):
        asked.append(start)
        if start == 1 and asked.count(1) == 1:
            raise ConnectionResetError
        together.wait()
        return bytes([start])

    store = mock.Mock(open=lambda path: OpenFile(9, fetch))
    monkeypatch.setattr(location, "store_at", lambda root: store)
    monkeypatch.setattr(location, "PIECE_BYTES", 1)
    monkeypatch.setattr(location, "_AT_ONCE", 3)
    ranges = Location.parse("s3://lake/file").pieces()
    assert (next(ranges), sorted(asked)) == (b"\0", [0, 1, 1, 2])
    together = mock.Mock()
    assert b"".join(ranges) == bytes(range(1, 9))


def test_a_forked_process_reads_with_a_client_of_its_own(folder):
    (file := folder / "file").write_text("text")
    digest = file.sha256()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        refused = pytest.raises(InputError, match="with spawn")
        with refused if folder.kind == "hdfs" else contextlib.nullcontext():
            assert pool.apply_async(file.sha256).get(20) == digest
    assert file.sha256() == digest


def test_a_file_that_is_replaced_is_never_missing_or_mixed(folder):
    file, texts, done = folder / "LATEST", ["run9", "run10-is-longer"], threading.Event()
    file.write_text(texts[0])

    def watch():
        seen = set()
        while not done.is_set():
            assert "LATEST" in folder.names()
            seen.add(file.read_text())
        return seen

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(watch)
        try:
            for turn in range(40):
                file.write_text(texts[turn % 2])
        finally:
            done.set()
    assert {*texts} >= reader.result() != set()
    assert file.read_text() == texts[1]


def test_a_lease_has_one_holder_at_a_time(folder):
    with Lease(folder, "r"), pytest.raises(BusyError):
        Lease(folder, "r").__enter__()
    (count := folder / "count").write_text("0")

    def add(_):
        with Lease(folder, "r", brief=True):
            count.write_text(str(int(count.read_text()) + 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add, range(6)))
    assert (count.read_text(), list(folder.files())) == ("6", ["count"])


def test_only_what_is_chosen_is_deleted(folder):
    for name in ("a/b/ours", "a/theirs", "c/d/ours", "cd"):
        (folder / name).write_text("")
    left = remove_where(folder, lambda path: path.endswith(("/", "ours")))
    assert left == [folder / "a/theirs", folder / "cd"]
    assert (sorted(folder.files()), folder.names()) == (["a/theirs", "cd"], ["a", "cd"])
    (folder / "nothing").remove()
    assert remove_where(folder, lambda _: True) == []
    assert not folder.exists()


@pytest.mark.ci
def test_azure_may_keep_a_folder_as_a_blob(reach):
    folder = reach("azure")
    for name in ("a", "a/empty"):
        folder.store._blobs.upload_blob(
            f"{folder.path[1:]}/{name}", b"", metadata={"hdi_isfolder": "true"}
        )
    (folder / "a/file").write_text("text")
    assert (folder.files(), (folder / "a").names()) == ({"a/file": 4}, ["empty", "file"])
    assert (folder / "a/empty").is_folder()
    assert remove_where(folder, lambda _: True) == []
    assert not folder.exists()


@pytest.mark.ci
def test_an_upload_to_gcs_that_is_cut_short_commits_nothing(reach, monkeypatch):
    (file := reach("gcs") / "LATEST").write_text("old")
    monkeypatch.setattr(gcs.shutil, "copyfileobj", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        file.write_text("new")
    assert (file.read_text(), file.parent.names()) == ("old", ["LATEST"])


@pytest.mark.parametrize("name", ["a b", "a%41", "a#b"])
def test_a_table_is_read_under_any_name(folder, tmp_path_factory, name):
    write_deltalake(source := tmp_path_factory.mktemp("table"), pa.table({"id": [7]}))
    DeltaTable(source).create_checkpoint()
    for path in Location.parse(source).files():
        with (folder / name / path).create() as stream:
            stream.write((source / path).read_bytes())
    assert snapshot(folder / name).rows() == [{"id": 7}]


def test_deltalake_reaches_the_same_place(folder):
    if folder.kind == "gcs":
        pytest.skip("the emulator lacks the XML API, through which deltalake writes")
    with log_of(folder) as (uri, options):
        write_deltalake(uri, pa.table({"id": [7]}), storage_options=options)
        assert DeltaTable(uri, storage_options=options).version() == 0
    assert snapshot(folder).rows() == [{"id": 7}]


@pytest.mark.parametrize("name", REMOTE)
def test_a_store_that_is_down_is_not_taken_for_an_empty_one(name, reach, emulator, monkeypatch):
    folder, nowhere = reach(name), f"127.0.0.1:{free_ports(1)[0]}"
    for variable, value in emulator(name).variables.items():
        if value.startswith("http://127.0.0.1"):
            monkeypatch.setenv(variable, f"http://{nowhere}/test")
    folder = Location.parse(f"hdfs://{nowhere}/a") if name == "hdfs" else folder
    monkeypatch.setattr(retries, "WAITS", ())
    monkeypatch.setattr(gcs, "_PATIENCE", timedelta(seconds=0.1))
    monkeypatch.setitem(hdfs._PATIENCE, "dfs.client.failover.sleep.max.millis", "10")
    for call in (folder.exists, folder.names, folder.read_text):
        with pytest.raises(StorageError):
            call()
