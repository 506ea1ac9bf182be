import errno
import os
import random
from pathlib import Path

import pytest
from pyarrow import fs

from graphpipe import InputError
from graphpipe.cli import main
from graphpipe.format.lease import Lease
from graphpipe.stages.shards.files import PartWriter
from graphpipe.storage import retries
from graphpipe.storage.location import Location
from graphpipe.storage.removal import remove_where


@pytest.mark.parametrize(
    "output", ["dbfs:/mnt/g", "hdfs:/g", "s3:/bucket/g", "s3:bucket/g", "file://host/g", "C:/g"]
)
def test_a_uri_is_never_taken_for_a_local_folder(tmp_path, monkeypatch, capsys, output):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))  # So that no client looks for a cluster.
    with pytest.raises(InputError, match=output.partition(":")[0].lower()):
        (Location.parse(output) / "LATEST").write_text("r")
    assert main(["verify", output]) == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("file:/a%20b", "/a b"),
        ("file:///a#b", "/a#b"),
        ("/a%41", "/a%41"),
        ("dbfs:/Volumes/a", "/Volumes/a"),
        ("/x/dbfs:/a", None),
    ],
)
def test_what_is_a_local_path(text, path):
    assert Location.parse(text) == Location("", path or text)
    assert Location.parse("cut:32") == Location("", os.path.abspath("cut:32"))


class Failing:
    """The local filesystem, failing some calls as a network mount may."""

    def __init__(self, share):
        self.share, self.failed, self._draws = share, 0, random.Random(0)

    def __getattr__(self, name):
        if not callable(real := getattr(fs.LocalFileSystem(), name)):
            return real

        def call(*arguments, **options):
            if self._draws.random() < self.share:
                self.failed += 1
                raise OSError(errno.EIO, "Input/output error")
            return real(*arguments, **options)

        return call


@pytest.fixture
def failing(monkeypatch):
    monkeypatch.setattr(retries, "WAITS", [0] * len(retries.WAITS))
    store = Failing(0.2)
    monkeypatch.setattr(Location.parse("/").store, "_filesystem", store)
    return store


def test_every_call_is_retried(tmp_path, failing):
    folder = Location.parse(tmp_path / "a")
    for number in range(30):
        with Lease(folder, "r"):
            (folder / f"b/{number}").write_json(number)
        assert (folder / f"b/{number}").read_json() == number
    assert len(folder.files()) == 30
    assert remove_where(folder, lambda _: True) == []
    assert not folder.exists()
    assert failing.failed > 50


def test_an_outage_is_not_the_users_fault(tmp_path, failing, capsys):
    (tmp_path / "c.yaml").write_text("parts: 2")
    failing.share = 1
    assert main(["partition", "--config", str(tmp_path / "c.yaml")]) == 1
    assert "Storage keeps failing" in capsys.readouterr().err
    with pytest.raises(OSError, match="Storage keeps failing"):
        Lease(Location.parse(tmp_path), "r").__enter__()


def test_a_shard_and_the_way_to_it_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    with PartWriter(Location.parse(tmp_path / "part")).array("edges/a.npy", length=0):
        pass
    file = Path(tmp_path, "part/edges/a.npy")
    assert synced[:4] == [path.stat().st_ino for path in (file, *file.parents[:3])]
