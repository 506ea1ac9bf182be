from datetime import UTC, datetime, timedelta

from deltalake import DeltaTable

from graphpipe.lifecycle import retention
from graphpipe.lifecycle.attempts import Attempt
from graphpipe.reading.published import published_ids
from graphpipe.storage.location import Location
from tests.runs import delta


def test_what_may_go(tmp_path, monkeypatch):
    output, now = Location.parse(tmp_path), datetime.now(UTC)
    published = ["newest", "start", "lagging", "old"]
    times = dict.fromkeys(["as_of", "published_at"], now - timedelta(days=2))
    rows = [{"run_id": name, **times} for name in published]
    rows.insert(0, times | {"run_id": "slip", "as_of": now + timedelta(days=900)})
    monkeypatch.setattr(retention, "published_runs", lambda *_: rows)
    (output / "LATEST").write_text("lagging\n")
    begun = {
        "crashed": ("running", 0),
        "crashed-complete": ("running", 0),
        "between-tasks": ("waiting", 6),
        "abandoned": ("waiting", 8),
        "refused": ("refused", 1),
        "superseded": ("refused", 3),
        "half-pruned": ("pruning", 0),
    }
    for name, (state, days) in begun.items():
        start = {"run_id": "start", "fingerprint": ""} if name == "between-tasks" else None
        attempt = Attempt(run_id=name, state=state, updated=now - timedelta(days), previous=start)
        (output / f"_attempts/{name}.json").write_text(attempt.model_dump_json())
    for name in [*published, "crashed-complete", "refused", "superseded", "copied-in"]:
        (output / f"shards/{name}/manifest.json").write_text("{}")
    unwanted = retention.unwanted(output, 1, timedelta(days=7))
    assert unwanted == {"old", "crashed", "abandoned", "superseded", "half-pruned"}


def test_the_runs_are_read_past_a_checkpoint_of_their_log(tmp_path):
    table, now = tmp_path / "tables/runs", datetime.now(UTC)
    for day in range(4):
        times = {name: [now + timedelta(day)] for name in ("as_of", "published_at")}
        delta(table, "append", run_id=[f"r{day}"], **times)
        if day == 1:
            DeltaTable(table).create_checkpoint()
    DeltaTable(table).delete("run_id = 'r2'")
    (table / f"_delta_log/{0:020}.json").unlink()
    assert published_ids(Location.parse(tmp_path)) == ["r3", "r1", "r0"]
