"""A run's manifest: its form, its one writer and its one reader.

It is a `TypedDict` because users index it. docs/output.md explains the keys.
"""

import functools
from collections.abc import Mapping
from typing import Any, Literal, NotRequired, Required, cast

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

from graphpipe.errors import InputError
from graphpipe.format import layout
from graphpipe.storage.checksummed import CHECKSUM, is_intact, with_checksum
from graphpipe.storage.location import Location

FORMAT_VERSION = 3
"""The newest that is read. Each only adds to the one before, so none needs a migration."""


class FileRecord(TypedDict):
    size: int
    sha256: str


FileRecords = dict[str, FileRecord]
"""By the path within a part's folder."""


class TransformEntry(TypedDict, total=False):
    steps: Required[list[str]]
    categories: list[str]
    mean: list[float]
    std: list[float]
    scale: float


class ArrayEntry(TypedDict):
    dtype: str
    shape: list[int]
    transform: NotRequired[TransformEntry]
    unit: NotRequired[Literal["us"]]


class LabelEntry(ArrayEntry):
    classes: list[str] | None
    num_classes: int | None


class TimeEntry(TypedDict):
    unit: Literal["us"] | None
    starts: dict[str, int]


class TypeEntry(TypedDict):
    count: int
    features: dict[str, ArrayEntry]
    splits: list[str]
    time: NotRequired[TimeEntry]


class NodeEntry(TypeEntry):
    offsets: list[int]
    id_type: str
    label: LabelEntry | None


class EdgeEntry(TypeEntry):
    src: str
    relation: str
    dst: str
    undirected: bool
    reverse_of: str | None
    same_rows_as: NotRequired[list[str]]
    label: NotRequired[LabelEntry]
    most_repeats: NotRequired[int]


class Costs(TypedDict):
    cut_edges: int
    messages: int


class Metrics(Costs):
    vertices: int
    edges: int
    hubs: int
    vertex_imbalance: float
    edge_imbalance: float
    train_imbalance: NotRequired[float]
    passes: int
    max_part_messages: NotRequired[int]
    blocks: NotRequired[int]
    rows_read: NotRequired[int]


class Start(TypedDict):
    """The run that another started from."""

    run_id: str
    fingerprint: str


class Refreshed(TypedDict):
    unknown_rows: int
    kept_vertices: int


class Change(TypedDict):
    """Of the stored edges, since the previous run."""

    added: int
    removed: int


class StageCosts(TypedDict):
    idle_share: float | None
    requests: int
    bytes_read: int
    bytes_written: int


class Manifest(TypedDict, total=False):
    """A job writes every key that applies. A reader insists on those that it cannot do without."""

    format_version: Required[int]
    run_id: Required[str]
    graphpipe_version: str
    fingerprint: str
    fresh_fingerprint: str
    statistics_fingerprint: str
    as_of: str
    completed_at: str
    settings: dict[str, Any]
    inputs: dict[str, dict[str, Any]]
    previous: Start | None
    change: Change | None
    read_everything: str | None
    churn: float
    refreshed: Refreshed
    stage_seconds: dict[str, float]
    stage_costs: dict[str, StageCosts]
    hash_cut: Costs
    dropped_edges: int
    moves: dict[str, int] | None
    convergence: dict[str, list[Any]]
    warnings: list[str]
    parts: Required[int]
    direction: Required[Literal["in", "out"]]
    hub_degree: int | None
    node_types: Required[dict[str, NodeEntry]]
    edge_types: Required[dict[str, EdgeEntry]]
    metrics: Metrics
    files: Required[dict[str, FileRecords]]
    report: FileRecord
    checksum: str


@functools.cache
def _validator() -> TypeAdapter[Manifest]:
    return TypeAdapter(Manifest)


def version_for(nodes: Mapping[str, TypeEntry], edges: Mapping[str, TypeEntry]) -> int:
    """Return the lowest whose readers understand these types."""
    features = [f for own in (*nodes.values(), *edges.values()) for f in own["features"].values()]
    if any("time" in own for own in nodes.values()) or any("unit" in f for f in features):
        return 3
    return 2 if any("scale" in feature.get("transform", ()) for feature in features) else 1


def write_manifest(output: Location, manifest: Manifest) -> Manifest:
    """Complete a run, and return the manifest as it was written."""
    _validator().validate_python(checksummed := with_checksum(manifest), strict=True)
    layout.manifest_file(output, manifest["run_id"]).write_json(checksummed)
    return cast(Manifest, checksummed)


def resolve_run_id(output: Location, run_id: str | None) -> str:
    """Return the id of a complete run; by default, of the latest published one."""
    name = layout.latest_run_id(output) if run_id in (None, "latest") else run_id
    if name is not None and layout.manifest_file(output, name).exists():
        return name
    wanted = "published run" if name is None else f"complete run {name!r}"
    lacking = layout.manifest_file(output, name) if name else layout.latest_file(output)
    if found := layout.complete_run_ids(output):
        remedy = f"Name one of its complete runs: {', '.join(found[-10:])}."
    else:
        remedy = "Give the folder that was the job's --output."
    raise InputError(f"{output} has no {wanted}: nothing usable is at {lacking}. {remedy}")


def read_manifest(output: Location, run_id: str | None = None) -> Manifest:
    """Keys that this release does not know are kept."""
    return read_checked(output, resolve_run_id(output, run_id))[0]


def read_checked(output: Location, run_id: str) -> tuple[Manifest, bool]:
    """Also say whether it has its checksum. Release 0.1.0 wrote none."""
    file = layout.manifest_file(output, run_id)
    try:
        saved = file.read_json()
        version = int(saved["format_version"])
        has_none = saved.get("graphpipe_version") == "0.1.0" and CHECKSUM not in saved
        as_written = has_none or is_intact(saved)
        if version < 1:
            raise ValueError(f"format version {version}")
        if version <= FORMAT_VERSION:
            _validator().validate_python(saved, strict=True)
            return cast(Manifest, saved), as_written
    except ValidationError as error:
        problem = error.errors()[0]
        fault = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
    except (ValueError, KeyError, TypeError) as error:
        fault = repr(error)[:200]
    else:
        raise InputError(
            f"{file} has format version {version}, and this graphpipe reads up to "
            f"{FORMAT_VERSION}. Upgrade graphpipe."
        )
    raise InputError(f"{file} is damaged ({fault}). Restore it or run the job again.")


def find_manifest(output: Location, run_id: str) -> Manifest | None:
    """Return None unless the run is complete, and its manifest is sound and its own."""
    try:
        manifest, as_written = read_checked(output, run_id)
    except (InputError, FileNotFoundError, NotADirectoryError):
        return None
    return manifest if as_written and manifest["run_id"] == run_id else None
