"""Run the tutorial as it is written, and hold each step to what it is said to print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import ROOT, environment_with

STEP = re.compile(r"```(sh|python)\n(.*?)```\n\n```text\n(.*?)```", re.S)
VARIES = re.compile("  messages|  cut edges|imbalance|owns|layers of")
"""These figures depend on the versions of METIS and torch."""


@pytest.mark.ci
def test_each_step_prints_what_the_tutorial_shows(tmp_path, monkeypatch, capsys):
    text, names = (ROOT / "docs/tutorial.md").read_text(), {}
    steps = STEP.findall(text)
    assert len(steps) == len(re.findall("```(sh|python)", text)) > 5
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code, shown in steps:
        if language == "sh":
            command, options = ["bash", "-ec", code], {"stderr": subprocess.STDOUT, "text": True}
            printed = subprocess.check_output(command, env=environment_with(**path), **options)
        else:
            exec(code, names)
            printed = capsys.readouterr().out
        lines = iter(printed.splitlines())
        for line in filter(None, shown.splitlines()):
            pattern = ".*".join(map(re.escape, line.split("…")))
            if VARIES.search(line):
                pattern = re.sub(r"(\\ )*\d[\d,.\\]*\d", r" *[\\d,.]+", pattern)
            assert any(re.fullmatch(pattern, found) for found in lines), f"{line}\nin\n{printed}"
    assert names["right"][names["test"]].float().mean() > 0.95
