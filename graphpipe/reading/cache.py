"""Local copies of remote shard files, named by checksum so that runs and ranks share them."""

import hashlib

from graphpipe.errors import DamageError
from graphpipe.format.manifest import FileRecord
from graphpipe.storage.location import Location


def downloaded(file: Location, record: FileRecord, cache: Location, summed: bool) -> Location:
    """A copy appears only whole and checked, so ranks may fetch one file at once.

    With `summed`, a copy from before is checked again, and replaced if it is damaged.
    """
    copy = cache / bytes.fromhex(record["sha256"]).hex()
    if copy.size() == record["size"] and (not summed or copy.sha256() == record["sha256"]):
        return copy
    if not file.exists():
        raise DamageError(f"{file} is missing. The run may have been pruned; open a newer one.")
    with copy.create() as stream:
        digest = hashlib.sha256()
        for data in file.pieces():
            digest.update(data)
            stream.write(data)
        if digest.hexdigest() != record["sha256"]:
            raise DamageError(f"{file} has the wrong checksum. Run graphpipe verify.")
    return copy
