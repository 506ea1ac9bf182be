"""What may name a run. `--help` needs this, so it imports nothing heavy."""

import re

from graphpipe.errors import InputError

SCRATCH = "_scratch-"
"""Starts the name of a work folder that ends with its command."""
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def is_run_id(name: str) -> bool:
    return bool(_RUN_ID.fullmatch(name)) and name.lower() != "latest"


def is_scratch(name: str) -> bool:
    return bool(re.fullmatch(f"{SCRATCH}[0-9a-f]{{32}}", name))


def checked_run_id(run_id: str) -> str:
    if not is_run_id(run_id):
        raise InputError(
            f"{run_id!r} cannot name a run. Use up to 128 letters, digits, '.', '_' and '-', "
            "start with a letter or digit, and avoid 'latest'."
        )
    return run_id


ID_SPACE = "graphpipe.idSpace"
"""In the metadata of an imported column of ids: what kind of vertex the file says they are of."""
