"""Local copies of remote shard files, named by checksum so that runs and ranks share them."""

import hashlib
from typing import Any

from graphpipe.errors import GraphpipeError
from graphpipe.storage import Location


def downloaded(file: Location, record: dict[str, Any], cache: Location) -> Location:
    """A copy appears only whole and checked, so ranks may fetch one file at once."""
    copy = cache / bytes.fromhex(record["sha256"]).hex()
    if copy.size() == record["size"]:
        return copy
    if not file.exists():
        raise GraphpipeError(f"{file} is missing. The run may have been pruned; open a newer one.")
    with copy.create() as stream:
        digest = hashlib.sha256()
        for data in file.pieces():
            digest.update(data)
            stream.write(data)
        if digest.hexdigest() != record["sha256"]:
            raise GraphpipeError(f"{file} has the wrong checksum. Run graphpipe verify.")
    return copy
