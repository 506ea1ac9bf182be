"""Spark's Python daemon, which does once for an executor what each of its workers would do."""

import contextlib
import os
import sys
from typing import Any

# Spark puts its zipped sources first, and those are compiled anew by every process.
sys.path[:] = [path for path in sys.path if not path.endswith((".zip", ".jar"))]

from pyspark import daemon  # noqa: E402

_serve = daemon.worker


def _serve_quietly(*arguments: Any) -> int:
    try:
        return int(_serve(*arguments))
    except BrokenPipeError:  # Over a Unix socket, this is how an idle worker is let go.
        os._exit(0)


if __name__ == "__main__":
    with contextlib.suppress(Exception):  # A task will meet it too, and can tell the user.
        from graphpipe.spark.warming import prepare

        prepare()
    daemon.worker = _serve_quietly
    daemon.manager()
