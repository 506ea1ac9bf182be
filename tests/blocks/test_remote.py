"""What the exchange asks of an object store."""

import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from graphpipe import GraphpipeError
from graphpipe.blocks.exchange import Kept, Listed, Summed, one_each
from graphpipe.blocks.records import Values
from graphpipe.blocks.shuffle import copies, files, merging
from graphpipe.storage import location, traffic
from graphpipe.storage.backends.base import Info, ObjectStore
from tests.blocks.test_shuffle import InTasks, all_to_all
from tests.damage import files_below, flip


class Bucket(ObjectStore):
    """Counts its requests. Reads wait for each other at `together`, if that is set."""

    def __init__(self):
        self.held, self.asked, self.together = {}, [], None

    def head(self, path):
        self.asked.append("head")
        if path not in self.held:
            raise FileNotFoundError(path)
        return Info(False, len(self.held[path]), 0)

    def objects(self, prefix, recursive=True, page=None):
        self.asked.append("list")
        return iter([])

    def read(self, path, start=None, count=0):
        self.asked.append("read")
        if self.together:
            self.together.wait()
        if path not in self.held:
            raise FileNotFoundError(path)
        return self.held[path][start : start + count]

    def upload(self, source, path):
        self.asked.append("write")
        self.held[path] = Path(source).read_bytes()

    def delete_file(self, path):
        del self.held[path]

    delete_folder = for_deltalake = None


@pytest.fixture
def bucket(monkeypatch):
    store = Bucket()
    monkeypatch.setattr(location, "store_at", lambda root: store)
    return store


def count_rows(runner, sent):
    return runner.run(lambda inbox: Summed(len(inbox.rows().value)), sent.each)


@pytest.mark.parametrize("blocks", [8, 300])
def test_a_task_reads_each_file_with_one_request_and_all_at_once(bucket, blocks):
    sent = all_to_all(runner := InTasks("s3://lake/work", 4), blocks)
    bucket.asked, bucket.together, before = [], threading.Barrier(4, timeout=30), traffic.so_far()
    assert count_rows(runner, sent) == blocks**2
    assert bucket.asked == ["read"] * 16
    moved, size = traffic.so_far() - before, sum(map(len, bucket.held.values()))
    assert moved["requests"] == 16
    assert size <= moved["bytes_read"] < 1.05 * size


def test_files_are_merged_and_spread_over_prefixes(bucket, monkeypatch):
    monkeypatch.setattr(merging, "FAN_IN", 16)
    all_to_all(InTasks("s3://lake/work", 40), 40)
    assert len(bucket.held) == 3
    InTasks("s3://lake/work", 640).run(lambda n: Kept(Values(np.arange(n))), one_each(range(640)))
    prefixes = Counter(path.rpartition("/")[0] for path in bucket.held)
    assert len(prefixes) > 0.9 * files.PREFIXES
    assert max(prefixes.values()) < 40


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"!" + data[1:], None])
def test_a_damaged_object_is_named(bucket, damage):
    sent = all_to_all(runner := InTasks("s3://lake/work", 2), 4)
    path, data = bucket.held.popitem()
    bucket.held |= {path: damage(data)} if damage else {}
    with pytest.raises(GraphpipeError, match=f"^s3://lake{path} was"):
        count_rows(runner, sent)


def test_what_never_changes_is_fetched_once_and_a_bad_copy_costs_a_fetch(bucket, tmp_path):
    runner = InTasks("s3://lake/work", 2)
    kept = runner.run(lambda n: Kept(Values(np.arange(99) * n)), one_each(range(4)))

    def reads(*in_use):
        bucket.asked.clear()
        with copies.kept_in(tmp_path / "copies", in_use):
            assert runner.run(lambda held: Listed(held.value[1]), kept.each) == [0, 1, 2, 3]
        return len(bucket.asked)

    name = kept.stores[0].name
    assert [reads(name), reads(name)] == [2, 0]
    flip(400, files_below(tmp_path)[0])
    assert [reads(name), reads("another result")] == [1, 2]


def test_an_executor_does_not_fetch_what_it_wrote(bucket, tmp_path):
    with copies.kept_in(tmp_path / "copies", ()):
        all_to_all(InTasks("s3://lake/work", 3), 6)
    assert bucket.asked == ["write"] * 3
