import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphpipe.errors import BusyError
from graphpipe.format.lease import Lease
from graphpipe.lifecycle.attempts import Attempt, all_attempts
from graphpipe.storage.checksummed import with_checksum
from graphpipe.storage.location import Location


def test_a_name_has_one_holder(tmp_path):
    output = Location.parse(tmp_path)
    with Lease(output, "r"), Lease(output, "r2"), pytest.raises(BusyError, match=str(os.getpid())):
        Lease(output, "r").__enter__()
    assert not output.files()


def test_brief_holders_take_turns(tmp_path):
    inside = []

    def hold(number):
        with Lease(Location.parse(tmp_path), "_tables", brief=True):
            inside.append(number)
            time.sleep(0.02)
            inside.append(number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold, range(4)))
    assert inside[::2] == inside[1::2]
    assert sorted(inside[::2]) == [0, 1, 2, 3]


def test_another_machine_is_dead_only_after_silence_and_then_learns_of_it(tmp_path):
    output = Location.parse(tmp_path)
    with Lease(output, "r") as first:
        (file,) = tmp_path.glob("_locks/*")
        file.write_text(
            json.dumps(with_checksum(json.loads(file.read_text()) | {"machine": ["far", 0]}))
        )
        with pytest.raises(BusyError, match="on far"):
            Lease(output, "r").__enter__()
        os.utime(file, (time.time() - 200,) * 2)
        with Lease(output, "r"), pytest.raises(BusyError, match="took over"):
            first.check()


DIE_HOLDING = """import os, sys
from pathlib import Path
from graphpipe.format import lease
from graphpipe.storage.location import Location
if sys.argv[2:]:
    lease._BOOT_ID = Path(sys.argv[2])
lease.Lease(Location.parse(sys.argv[1]), "r").__enter__()
os._exit(0)"""


def test_a_machine_of_the_same_name_is_not_taken_for_this_one(tmp_path):
    """The holder's process id means nothing here, as one on another machine would not."""
    (tmp_path / "boot").write_text("another machine's")
    for name, boot in (("here", []), ("twin", [tmp_path / "boot"])):
        subprocess.run([sys.executable, "-c", DIE_HOLDING, tmp_path / name, *boot], check=True)
    with Lease(Location.parse(tmp_path / "here"), "r"):
        assert len(list(tmp_path.glob("here/_locks/*"))) == 1
    with pytest.raises(BusyError, match=f"on {socket.gethostname()}"):
        Lease(Location.parse(tmp_path / "twin"), "r").__enter__()


@pytest.mark.parametrize("content", [b"", b'{"machine": ["a"', b"[]", b"{}", b"\xff" * 40])
def test_a_damaged_lease_or_record_counts_as_absent(tmp_path, content):
    output = Location.parse(tmp_path)
    for name in (f"_locks/r@{'0' * 32}", "_attempts/r.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    with Lease(output, "r"):
        assert all_attempts(output) == {}


def test_a_record_with_a_changed_digit_counts_as_absent(tmp_path):
    output, file = Location.parse(tmp_path), tmp_path / "_attempts/r.json"
    Attempt(run_id="r", inputs={"version": 1234}).record(output, "running")
    assert Attempt.find(output, "r").inputs == {"version": 1234}
    file.write_text(file.read_text().replace(": 1234", ": 1235"))
    assert Attempt.find(output, "r") is None
