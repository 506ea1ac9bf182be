import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphpipe.errors import BusyError
from graphpipe.publish.lease import Lease
from graphpipe.storage import Location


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
        file.write_text(json.dumps(json.loads(file.read_text()) | {"machine": ["far", 0]}))
        with pytest.raises(BusyError, match="on far"):
            Lease(output, "r").__enter__()
        os.utime(file, (time.time() - 200,) * 2)
        with Lease(output, "r"), pytest.raises(BusyError, match="took over"):
            first.check()
