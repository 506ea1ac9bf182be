"""The Spark that the tests run on. Each `.txt` file here pins the packages of one."""

import os

PLATFORM = os.environ.get("GRAPHPIPE_SPARK") or "4.1"
