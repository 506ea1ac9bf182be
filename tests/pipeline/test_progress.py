import re
import threading
from unittest import mock

from graphpipe.pipeline import progress
from graphpipe.pipeline.progress import Pace, Progress


def test_the_time_left_follows_the_pace_so_far():
    pace = Pace()
    pace.note(100, 0)
    assert pace.left(110) is None
    pace.note(160, 0.25)
    assert [pace.left(now) for now in (160, 200, 400)] == [180, 140, None]


def test_work_that_was_kept_does_not_count_towards_the_pace():
    pace = Pace()
    pace.note(1, 0.5)
    pace.note(61, 0.75)
    assert pace.left(61) == 60


def test_a_long_stage_keeps_telling_its_share_and_time_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LONG", 0.01)
    shares, told = iter(range(1, 100)), threading.Event()

    def gauge():
        if (share := next(shares, 99)) > 40:
            told.set()
        return share / 100

    shown = Progress(["open", "stage"], mock.MagicMock(tasks_done=gauge, task_seconds=lambda: None))
    with shown.stage("stage"):
        shown.report("copying", 0, 0.9)
        assert told.wait(60)
    line = r"^\[2/2\] stage: copying \(\d+% in \d+ s, about \d+ s left\)$"
    assert re.search(line, capsys.readouterr().err, re.M)
