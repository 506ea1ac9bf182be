"""JSON records that carry their own checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from graphpipe.storage.location import Location

CHECKSUM = "checksum"


def with_checksum(record: Mapping[str, Any]) -> dict[str, Any]:
    content = {key: value for key, value in record.items() if key != CHECKSUM}
    return content | {CHECKSUM: hashlib.sha256(json.dumps(content).encode()).hexdigest()}


def is_intact(record: Mapping[str, Any]) -> bool:
    return bool(record.get(CHECKSUM) == with_checksum(record)[CHECKSUM])


def read_checksummed(file: Location) -> dict[str, Any] | None:
    """Return None if the record is missing or damaged. Those of 0.1.0 have no checksum."""
    try:
        record = file.read_json()
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return None
    whole = isinstance(record, dict) and (CHECKSUM not in record or is_intact(record))
    return record if whole else None
