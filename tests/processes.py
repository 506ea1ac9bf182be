"""Start the job and its servers in processes of their own, on loopback."""

import contextlib
import os
import re
import sys
import time
from pathlib import Path

import psutil
import pyspark

from tests.runs import QUICK_JVM

ROOT, SPARK = Path(__file__).parents[1], Path(pyspark.__file__).parent
GRAPHPIPE = [sys.executable, "-m", "graphpipe"]
_OWN = {
    "SPARK_HOME": str(SPARK),
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    "JAVA_TOOL_OPTIONS": QUICK_JVM,
}


def java_home():
    """Under Connect, JAVA_HOME leads nowhere, and only servers get the real one."""
    return os.environ.get("SERVER_JAVA_HOME", os.environ.get("JAVA_HOME", ""))


def environment_with(**changes):
    """`None` unsets a variable."""
    changed = os.environ | _OWN | {"SPARK_CONNECT_MODE_ENABLED": None} | changes
    return {name: value for name, value in changed.items() if value is not None}


def python(code, *arguments):
    return [sys.executable, "-c", code, *arguments]


def flags(settings):
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


@contextlib.contextmanager
def started(log, command, **environment):
    """Yield a process, and at the end `kill -9` it and all that it started."""
    with log.open("w") as file:
        process = psutil.Popen(
            list(map(str, command)),
            env=environment_with(**environment),
            cwd=log.parent,
            stdout=file,
            stderr=file,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def wait_for(log, pattern, process=None):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        ended = process is not None and process.poll() is not None
        if found := re.search(pattern, log.read_text()):
            return found[0]
        if ended:
            break
        time.sleep(0.02)
    raise AssertionError(f"No {pattern!r} in:\n{log.read_text()[-5000:]}")


def finished(log, command, **environment):
    """Return the exit status and all output."""
    with started(log, command, **environment) as process:
        return process.wait(900), log.read_text()
