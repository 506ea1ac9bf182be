"""Imports from and to a store, on an emulator."""

import pytest

from graphpipe.storage import access
from graphpipe.storage.delta_tables import snapshot
from graphpipe.storage.location import Location
from tests.runs import command
from tests.storage import emulators


@pytest.mark.classic("it passes keys through the session")
def test_an_active_sessions_settings_reach_the_store(spark, tmp_path, capsys):
    (file := tmp_path / "e.csv").write_text("1,2\n")
    (tmp_path / "store").mkdir()
    with emulators.s3(tmp_path / "store") as place:
        try:
            for key, value in place.hadoop.items():
                spark.conf.set(key, value)
            command(capsys, "import", file, "s3://lake/edges")
            Location.parse("s3://lake/more.csv").write_text("3,4\n")
            command(capsys, "import", "s3://lake/m*.csv", "s3://lake/edges", "--mode", "append")
            rows = snapshot(Location.parse("s3://lake/edges")).rows()
            assert sorted((row["src"], row["dst"]) for row in rows) == [(1, 2), (3, 4)]
        finally:
            for key in place.hadoop:
                spark.conf.unset(key)
            access.adopt({})
