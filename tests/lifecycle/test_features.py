"""Our own tables are read, written and pruned whatever features someone has switched on."""

import json
import shutil
import subprocess

import pyarrow.parquet as pq
import pytest

import graphpipe
from graphpipe.storage.delta_tables import snapshot
from graphpipe.storage.location import Location
from tests.releases import record
from tests.runs import command, partition, unpack_release

FEATURES = {
    "vectors": {"enableDeletionVectors": "true", "checkpointPolicy": "v2", "checkpointInterval": 1},
    "prefixes": {"randomizeFilePrefixes": "true"},
    "mapping": {
        "columnMapping.mode": "name",
        "enableTypeWidening": "true",
        "enableRowTracking": "true",
    },
}


@pytest.mark.ci
@pytest.mark.parametrize("name", FEATURES)
def test_a_night_on_tables_with_features(spark, tmp_path, capsys, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    output = unpack_release("0.2.0", tmp_path).with_name("events")
    properties = ", ".join(f"'delta.{key}' = '{value}'" for key, value in FEATURES[name].items())
    for table in ("runs", "parts", "vertices/user"):
        spark.sql(f"ALTER TABLE delta.`{output}/tables/{table}` SET TBLPROPERTIES ({properties})")
    settings = {key: value for key, value in record.EVENTS.items() if key != "output"}
    partition(spark, output, run_id="new", previous="latest", split_seed=5, **settings)
    command(capsys, "refresh", output, "--from=new", "--run-id=fresh")
    spark.sql(f"OPTIMIZE delta.`{output}/tables/runs`")  # So that a deletion needs a vector.
    assert "LATEST is new" in command(capsys, "prune", output, "--run-id=fresh", "--force")
    runs = json.loads(command(capsys, "runs", output, "--json"))
    assert [run["run_id"] for run in runs] == ["new", "renewed", "cut"]
    assert graphpipe.read_table(spark, output, "vertices/user").count() == 60

    assert command(capsys, "prune", output, "--keep=1") == "Removed cut, renewed.\n"
    for table, rows in {"parts": 3, "vertices/user": 60}.items():
        files = (output / "tables" / table).glob("[!_]*/*.parquet")
        assert sum(pq.read_metadata(file).num_rows for file in files) == rows
        found = snapshot(Location.parse(output / "tables" / table)).rows()
        assert [row["run_id"] for row in found] == ["new"] * rows


@pytest.mark.ci
def test_prune_frees_a_full_disk(spark, tmp_path, capsys):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        output = shutil.copytree(
            unpack_release("0.2.0", tmp_path).with_name("events"), disk / "out"
        )
        with pytest.raises(OSError, match="No space"), open(disk / "filler", "wb", 0) as filler:
            filler.writelines([bytes(4096)] * 2048)
        said = command(capsys, "prune", output, "--keep", 2, status=1)
        assert "too full for prune to finish. Lower --keep" in said
        assert command(capsys, "prune", output, "--keep", 1) == "Removed cut.\n"
        assert not list(output.rglob("*cut*"))
        assert graphpipe.open(output, verify=True).run_id == "renewed"
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
