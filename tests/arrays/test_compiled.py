import os
import shutil
import subprocess
import sys
from pathlib import Path

import graphpipe

CALLEE = """from {compiled} import inline
@inline
def answer():
    return {value}
"""
CALLER = """from {compiled} import kernel
from graphpipe.callee import answer
@kernel
def ask():
    return answer()
"""


def test_a_kernel_follows_an_edit_to_one_that_it_calls(tmp_path):
    source, package = Path(graphpipe.__file__).parent, tmp_path / "graphpipe"
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    compiled = ".".join(next(package.rglob("compiled.py")).relative_to(tmp_path).parts)[:-3]
    (package / "caller.py").write_text(CALLER.format(compiled=compiled))
    command = [sys.executable, "-B", "-c", "from graphpipe.caller import ask; print(ask())"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for value in (1, 2):
        (package / "callee.py").write_text(CALLEE.format(compiled=compiled, value=value))
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == value
        assert list(tmp_path.glob("cache/**/*.nbc"))
