"""Find in a Delta table's log the files that came and went between two versions.

They become the one commit of a small log of our own, with a change data feed. Delta then reads
them, with their partitions, mapped columns and deletion vectors. The table itself needs no feed.
"""

import base64
import functools
import hashlib
import json
import string
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa
from deltalake import DeltaTable

from graphpipe.errors import UnknownChangeError
from graphpipe.stages.inputs.delta import Pin
from graphpipe.storage import background
from graphpipe.storage.delta_tables import LOG, opened
from graphpipe.storage.location import Location

Action = dict[str, Any]
_File = tuple[str, str]
"""A path and a deletion vector."""
_OF_THE_LOG = {"v2Checkpoint", "vacuumProtocolCheck"}
"""Features for readers that have no say in the rows."""
_FOR_READERS = {"columnMapping", "deletionVectors", "timestampNtz"}
_FOR_WRITERS = {
    *("changeDataFeed", "invariants", "generatedColumns", "identityColumns", "allowColumnDefaults"),
}
"""Delta wants each feature named that a column's metadata may use."""
_Z85_AS_BASE85 = str.maketrans(
    string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


@dataclass(frozen=True)
class ChangedFiles:
    actions: list[Action]
    """Of a commit that makes a table and changes it as the user's has changed."""
    size: int
    table_size: int
    """The bytes of the rows that came or went, and those of the whole table."""

    def write(self, folder: Location) -> None:
        text = "".join(json.dumps(action) + "\n" for action in self.actions)
        _entry(folder, 0).write_text(text, durable=False)


def changed_files(table: Location, old: Pin, new: Pin) -> ChangedFiles:
    commits = _commits(table, old, new)
    with opened(table, old.version) as before, opened(table, new.version) as held:
        if not _columns(before) <= _columns(held):
            raise UnknownChangeError(f"the columns of {new.table} have changed")
        net, actions = _net_files(commits, set(_sizes(before)), set(sizes := _sizes(held)), new)
        head = _head(held) if net else []
    changes = {key: "add" if count > 0 else "remove" for key, count in net.items()}
    if max(map(abs, net.values()), default=1) > 1 or len(
        {(path, kind) for (path, _), kind in changes.items()}
    ) < len(changes):
        raise UnknownChangeError(f"a file of {new.table} was restored after it was compacted")
    files = [{kind: _absolute(table, kind, actions[key])} for key, kind in changes.items()]
    twins = Counter(path for path, _ in changes)
    # Where just its deletion vector has changed, a file gives just the rows that differ.
    size = sum(actions[key]["size"] for key in changes if twins[key[0]] == 1)
    return ChangedFiles([*head, *files], size, sum(sizes.values()))


def _entry(table: Location, version: int) -> Location:
    return table / f"{LOG}/{version:020}.json"


def _sizes(table: DeltaTable) -> dict[str, int]:
    files = pa.table(table.get_add_actions()).select(["path", "size_bytes"]).to_pylist()
    return {unquote(file["path"]): file["size_bytes"] for file in files}


def _commits(table: Location, old: Pin, new: Pin) -> Iterator[list[Action]]:
    """Return those after the `old` version, once that is known to be in this table's history."""
    versions = range(old.version, new.version + 1)
    entries = background.ahead(functools.partial(_read, table, number) for number in versions)
    if old.commit not in (hashlib.sha256(next(entries)).hexdigest(), None):
        raise UnknownChangeError(f"{new.table} has another history than the previous run read")
    return ([json.loads(line) for line in entry.splitlines() if line.strip()] for entry in entries)


def _net_files(
    commits: Iterator[list[Action]], paths: set[str], last_paths: set[str], pin: Pin
) -> tuple[dict[_File, int], dict[_File, Action]]:
    """Count how often each file came, less how often it went. The `paths` are the first version's.

    A compaction changes no data, so it is left out, and its files are read as they first came.
    """
    net, actions, adds_up = Counter[_File](), dict[_File, Action](), True
    for commit in commits:
        for kind, sign in (("remove", -1), ("add", 1)):
            for action in filter(None, (line.get(kind) for line in commit)):
                path, vector = unquote(action["path"]), action.get("deletionVector") or {}
                if action["dataChange"]:
                    # A log may add a file that is there, which changes no row.
                    adds_up &= (path in paths) == (sign < 0)
                    file = path, f"{vector.get('pathOrInlineDv')}@{vector.get('offset')}"
                    known = {key: value for key, value in action.items() if value is not None}
                    net[file], actions[file] = net[file] + sign, actions.get(file, {}) | known
                paths.add(path) if sign > 0 else paths.discard(path)
    if not adds_up or paths != last_paths:
        raise UnknownChangeError(f"the log of {pin.table} does not add up to its files")
    return {file: count for file, count in net.items() if count}, actions


def _read(table: Location, version: int) -> bytes:
    try:
        return _entry(table, version).read_bytes()
    except FileNotFoundError:
        raise UnknownChangeError(f"the log of {table} no longer has version {version}") from None


def _columns(table: DeltaTable) -> set[str]:
    """With the names in the files, which tell a column from another that took its name."""
    fields, by = json.loads(table.schema().to_json())["fields"], table.metadata().partition_columns
    stored = (
        [f["name"], f["type"], f["metadata"].get("delta.columnMapping.physicalName", f["name"])]
        for f in fields
    )
    return {json.dumps(column, sort_keys=True) for column in (by, *stored)}


def _head(table: DeltaTable) -> list[Action]:
    metadata, features = table.metadata(), set(table.protocol().reader_features or ())
    readers = sorted(features - _OF_THE_LOG | _FOR_READERS)
    mapping = {k: v for k, v in metadata.configuration.items() if "columnMapping" in k}
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": readers,
        "writerFeatures": [*readers, *sorted(_FOR_WRITERS)],
    }
    described = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": table.schema().to_json(),
        "partitionColumns": metadata.partition_columns,
        "configuration": mapping | {"delta.enableChangeDataFeed": "true"},
    }
    return [{"protocol": protocol}, {"metaData": described}]


def _absolute(table: Location, kind: str, action: Action) -> Action:
    if not {"size", "partitionValues"} <= action.keys():
        raise UnknownChangeError(f"the log of {table} does not describe the files that it removed")
    root, path = quote(table.uri, safe="/:@"), action["path"]
    is_whole = path.startswith("/") or ":/" in path
    found: Action = {
        key: action[key] for key in ("size", "partitionValues", "stats") if key in action
    }
    found |= {"path": path if is_whole else f"{root}/{path}", "dataChange": True}
    found |= {"modificationTime": 0} if kind == "add" else {"extendedFileMetadata": True}
    if (vector := action.get("deletionVector")) and vector["storageType"] == "u":
        prefix, code = vector["pathOrInlineDv"][:-20], vector["pathOrInlineDv"][-20:]
        name = uuid.UUID(bytes=base64.b85decode(code.translate(_Z85_AS_BASE85)))
        file = "/".join(filter(None, [root, quote(prefix), f"deletion_vector_{name}.bin"]))
        vector = vector | {"storageType": "p", "pathOrInlineDv": file}
    return found | ({"deletionVector": vector} if vector else {})
