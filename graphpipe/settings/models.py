"""Every setting of a run. Flags, YAML keys and Python arguments all come from these models."""

from __future__ import annotations

import os
import re
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from graphpipe.format.names import checked_run_id
from graphpipe.limits import (
    BLOCK_EDGES,
    FLOAT32_MAX,
    MAX_LANDMARKS,
    MAX_PARTS,
    MAX_SPLITS,
    MOST_AHEAD,
)
from graphpipe.settings.affects import Affects, affecting, option
from graphpipe.settings.timeline import check_cuts
from graphpipe.storage.uris import without_credentials

_TYPE_NAME = re.compile(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*")
_STEPS = re.compile(r"category,|(?=.)(log1p,)?(standardize,)?(float16,|int8,)?")
_FILE_NAME = re.compile(r"\w[\w .-]{0,63}")


def _type_name(name: str) -> str:
    if not _TYPE_NAME.fullmatch(name) or len(name) > 64:
        raise ValueError("use up to 64 ASCII letters and digits, with single '_' or '-' between")
    return name


def _path(value: Any) -> Any:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    return without_credentials(text) if isinstance(text, str) else text


def _table(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        value = os.path.abspath(value)
    if not (isinstance(value, str) and value) and not hasattr(value, "sparkSession"):
        raise ValueError(
            "give a Delta table's path, a catalog name, or from Python a Spark DataFrame"
        )
    return _path(value)


def _folder(text: str) -> str:
    if not text or re.search(r"[\[\]{}*?\\]", text):
        raise ValueError("give a path without [ ] { } * ? or \\, which Spark reads as a pattern")
    return text


def _catalog_schema(text: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)?", text):
        raise ValueError("give SCHEMA or CATALOG.SCHEMA, in letters, digits, '_' and '-'")
    return text


def _previous(text: str) -> str:
    return text if text == "latest" else checked_run_id(text)


def _share(value: Any) -> Any:
    """Take 0.2 or 20%. A bare 20 is more likely a slip than a twentyfold change."""
    if isinstance(value, str) and value.endswith("%"):
        return float(value[:-1]) / 100
    if not isinstance(value, str | int | float) or float(value) > 1:
        raise ValueError("give a share such as 0.2, or a percentage such as 20%")
    return value


def _moment(value: Any) -> datetime:
    moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("give a year from 1 to 9999") from None


def _not_ahead(moment: datetime) -> datetime:
    if moment - datetime.now(UTC) > MOST_AHEAD:
        raise ValueError("it is over a day in the future. Give a time up to now")
    return moment


def _hub_degree(value: Any) -> Any:
    if value in ("auto", "off"):
        return value
    if not str(value).replace("_", "").isdecimal():
        raise ValueError("give auto, off or a whole number")
    return int(value)


def split_names(value: Any) -> Any:
    return re.split(r"\s*,\s*", value.strip()) if isinstance(value, str) and value else value or []


def _ids(value: Any) -> Any:
    names = [value] if isinstance(value, int) else split_names(value)
    names = names if isinstance(names, list | tuple) else [names]
    if any(name is None or isinstance(name, list | dict) for name in names):
        raise ValueError("give a list of ids")
    return list(dict.fromkeys(map(str, names)))


def file_names(names: list[str]) -> list[str]:
    """Check the names of features or splits, each of which names a file."""
    for name in names:
        if not _FILE_NAME.fullmatch(name):
            raise ValueError(f"in {name!r}, use up to 64 letters, digits, spaces, '_', '-' and '.'")
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(f"two of {', '.join(names)} differ at most in letter case")
    return names


def _split(value: Any) -> Any:
    """Take a column's name, or ratios as a mapping or as `train=0.8,test=0.2`."""
    if isinstance(value, str) and "=" not in value:
        return value
    try:
        pairs = (
            [p.split("=") for p in split_names(value)] if isinstance(value, str) else value.items()
        )
        ratios = {str(name).strip(): float(ratio) for name, ratio in pairs}
    except (AttributeError, TypeError, ValueError):
        raise ValueError("give a column, or ratios such as train=0.8,test=0.2") from None
    file_names([str(name).strip() for name, _ in pairs])
    if not 0 < len(ratios) <= MAX_SPLITS:
        raise ValueError(f"give 1 to {MAX_SPLITS} ratios")
    if not (all(ratio >= 0 for ratio in ratios.values()) and sum(ratios.values()) <= 1 + 1e-9):
        raise ValueError("ratios must not be negative, or add up to more than 1")
    return ratios


def _timeline(value: Any) -> list[str] | None:
    if not isinstance(words := split_names(value), list | tuple):
        words = [words]
    if not (timeline := [str(word).strip() for word in words]):
        return None
    check_cuts(timeline)
    if len(file_names(timeline[::2])) > MAX_SPLITS:
        raise ValueError(f"give up to {MAX_SPLITS} splits")
    return timeline


def _transforms(value: Any) -> Any:
    """Take a mapping from columns to steps, or `age=standardize,price=log1p+int8`."""
    try:
        pairs = (
            [p.split("=") for p in split_names(value)]
            if isinstance(value, str)
            else (value or {}).items()
        )
        found = {str(name).strip(): _steps(steps) for name, steps in pairs}
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            "give columns and steps, such as age=standardize,price=log1p+int8"
        ) from None
    if len(found) < len(pairs):
        raise ValueError("name each column once, with + between its steps")
    for name, steps in found.items():
        if not _STEPS.fullmatch("".join(f"{step}," for step in steps)):
            raise ValueError(
                f"for {name} give category alone, or in this order any of log1p, standardize, and "
                "float16 or int8"
            )
    return found


def _steps(value: Any) -> list[str]:
    steps = re.split("[+,]", value) if isinstance(value, str) else value
    return [step.strip().replace("standardise", "standardize") for step in steps]


TypeName = Annotated[str, AfterValidator(_type_name)]
Table = Annotated[
    Any,
    AfterValidator(_table),
    PlainSerializer(lambda table: table if isinstance(table, str) else "<DataFrame>"),
]
Folder = Annotated[str, BeforeValidator(_path), AfterValidator(_folder)]
Moment = Annotated[datetime, BeforeValidator(_moment), AfterValidator(_not_ahead)]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Version = Annotated[int, Field(ge=0)]
Names = Annotated[list[str], BeforeValidator(split_names)]
Share = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_share)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Source(Model):
    table: Table | None = None
    version: Version | None = None
    where: str | None = None
    features: Annotated[Names, AfterValidator(file_names)] | None = None
    label: str | None = None
    split: Annotated[str | dict[str, float], BeforeValidator(_split)] | None = None
    transforms: Annotated[dict[str, list[str]], BeforeValidator(_transforms)] = {}
    time: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None

    @property
    def has_attributes(self) -> bool:
        return bool(self.features or self.label or self.split or self.time)


class NodeSource(Source):
    id: str = "id"
    assignment: Table | None = None
    assignment_where: str | None = None
    foreign_keys: dict[TypeName, TypeName] = Field(default={}, exclude=True)
    """The node type that each column points to. They are edge types once settings are loaded."""


class EdgeSource(Source):
    type: tuple[TypeName, TypeName, TypeName] = ("node", "to", "node")
    table: Table
    src: str = "src"
    dst: str = "dst"
    reverse: TypeName | None = None
    merge: Literal["sum", "mean", "min", "max"] | None = None
    time_split: Annotated[list[str] | None, BeforeValidator(_timeline)] = None

    @property
    def name(self) -> str:
        return "__".join(self.type)


_GRAPH, _CUT = Affects.STATISTICS | Affects.CUT, Affects.CUT
_INPUT, _GATE = Affects.STATISTICS | Affects.VALUES, Affects.GATE | Affects.RUN
_COMMAND, _RUN, _NIGHT = Affects.COMMAND, Affects.RUN, Affects.NIGHT


class Settings(Model):
    """A plain graph's shorthand is already folded into `nodes` and `edges`."""

    nodes: dict[TypeName, Annotated[NodeSource, BeforeValidator(lambda entry: entry or {})]] = (
        option({}, "", "", _GRAPH)
    )
    edges: list[EdgeSource] = option(..., "", "", _GRAPH, min_length=1)

    output: Folder = option(..., "DIR", "The output folder: a path or URI.", _COMMAND)
    parts: int = option(..., "K", "How many parts to make.", _CUT | _RUN, ge=1, le=MAX_PARTS)
    run_id: Annotated[str, AfterValidator(checked_run_id)] | None = option(
        None, "ID", "The run's name. By default it comes from the fingerprint.", _COMMAND | _RUN
    )
    as_of: Moment | None = option(
        None,
        "TIME",
        "The moment the run stands for, in ISO 8601; UTC if no zone. By default, now.",
        _COMMAND | _RUN,
    )
    read_at: Moment | None = option(
        None, "TIME", "Read each table as it was then.", Affects.STATISTICS | _COMMAND | _NIGHT
    )
    no_publish: bool = option(False, "", "Stop when the run is complete.", _COMMAND | _RUN)
    undirected: bool = option(
        False, "", "Within a node type, store each distinct pair once in each direction.", _GRAPH
    )
    direction: Literal["in", "out"] = option(
        "in", "in|out", "in: a CSR row is a target and lists its sources. out: the reverse.", _GRAPH
    )
    method: Literal["label-propagation", "hash", "greedy", "metis", "assignment"] = option(
        "label-propagation",
        "NAME",
        "label-propagation, or a baseline: hash, greedy, metis.",
        _CUT | _RUN,
    )
    cut_for: Literal["full", "sampling"] = option(
        "full", "full|sampling", "The training whose traffic the cut lowers.", _CUT
    )
    hub_degree: Annotated[Literal["auto", "off"] | int, BeforeValidator(_hub_degree)] = option(
        "auto", "auto|off|N", "A vertex whose rows hold more edges than this may be split.", _CUT
    )
    imbalance: float = option(
        0.05, "X", "How far a part may exceed the mean.", _CUT, ge=0, allow_inf_nan=False
    )
    balance: Annotated[Names, Field(min_length=1)] | None = option(
        None,
        "LIST",
        "Any of vertices, edges, train and node types. By default, all that can be.",
        _CUT | _NIGHT,
    )
    driver_edges: int = option(
        5_000_000,
        "N",
        "The most edges, and vertices, that the driver may hold.",
        _CUT,
        ge=1,
        le=10**9,
    )
    block_edges: int = option(
        BLOCK_EDGES, "N", "About the most edges that a task holds at once.", _CUT, ge=100, le=10**8
    )
    seed: Seed = option(0, "N", "Seeds the cut.", _GRAPH)
    split_seed: Seed = option(0, "N", "Draws the splits that are given as ratios.", _INPUT)
    previous: Annotated[str, AfterValidator(_previous)] | None = option(
        None,
        "RUN|latest",
        "Start from that run's parts, so that few vertices move.",
        _CUT | _RUN | _NIGHT,
    )
    analytics: Annotated[
        list[Literal["pagerank", "components", "distances"]],
        BeforeValidator(split_names),
        AfterValidator(lambda names: sorted(set(names))),
    ] = option([], "LIST", "Any of pagerank, components and distances.", _CUT)
    landmarks: Annotated[list[str], BeforeValidator(_ids), Field(max_length=MAX_LANDMARKS)] = (
        option(
            [],
            "LIST",
            "The vertices that distances run from: ID, or with several node types TYPE:ID.",
            _CUT,
        )
    )
    pagerank_error: float = option(
        0.001, "X", "The most relative error in a rank.", _CUT, ge=1e-9, lt=1
    )
    max_imbalance: float | None = option(
        None,
        "X",
        "Gate: the fullest part over the mean, such as 1.1.",
        _GATE,
        ge=1,
        allow_inf_nan=False,
    )
    max_messages: int | None = option(None, "N", "Gate: the most messages.", _GATE, ge=0)
    max_vertex_change: Share | None = option(
        None, "SHARE", "Gate: the most change in vertices since the last run, such as 0.2.", _GATE
    )
    max_edge_change: Share | None = option(None, "SHARE", "Gate: the same for edges.", _GATE)
    max_message_change: Share | None = option(None, "SHARE", "Gate: the same for messages.", _GATE)
    max_schema_changes: int | None = option(
        None,
        "N",
        "Gate: the most changes of types, features and classes since the last run.",
        _GATE,
        ge=0,
    )
    ids: Literal["auto", "string"] = option(
        "auto",
        "auto|string",
        "string stores any ids as their text. auto goes by their type.",
        _INPUT,
    )
    null_endpoints: Literal["refuse", "drop"] = option(
        "refuse", "refuse|drop", "What to do with an edge that has a null end.", _GRAPH
    )
    unknown_vertices: Literal["refuse", "drop", "add"] = option(
        "refuse",
        "refuse|drop|add",
        "What to do with an edge to a vertex that its table lacks.",
        _INPUT,
    )
    fill_value: float | None = option(
        None,
        "X",
        "Fills null features and pads short lists.",
        _INPUT,
        allow_inf_nan=False,
        ge=-FLOAT32_MAX,
        le=FLOAT32_MAX,
    )
    non_finite: Literal["keep", "refuse", "fill"] = option(
        "refuse",
        "keep|refuse|fill",
        "NaN or infinity in a feature. fill takes --fill-value, or 0.",
        _INPUT,
    )
    negative_labels: Literal["refuse", "missing", "class"] = option(
        "refuse", "refuse|missing|class", "What an integer label below 0 means.", _INPUT
    )
    split_labelled_only: bool = option(
        True, "", "Put no vertex without a label in a split.", _INPUT
    )
    edge_table: bool = option(
        False, "", "Also write each edge with its part to Delta.", _CUT | _RUN
    )
    work_dir: Folder | None = option(
        None,
        "DIR",
        "Scratch space that all executors share. By default, _work in the output.",
        _COMMAND,
    )
    tables: Folder | None = option(
        None,
        "DIR",
        "Where the Delta tables live. By default, tables in the output, which remembers.",
        _COMMAND,
    )
    catalog_schema: Annotated[str, AfterValidator(_catalog_schema)] | None = option(
        None, "SCHEMA", "Register the tables there, with views such as vertices_latest.", _RUN
    )


class RefreshSettings(Settings):
    """`previous` is the run that is refreshed. What shaped its cut is as that run has it."""

    cut: dict[str, str] = option(..., "", "", _CUT)
    """The `run_id`, `fingerprint`, `as_of` and `completed_at` of the run that made the cut."""
    lost_vertices: Literal["refuse", "keep"] = option(
        "refuse",
        "refuse|keep",
        "A vertex whose row is gone: keep gives it its old values.",
        Affects.VALUES | _COMMAND,
    )


class Places(Model):
    """The options of `graphpipe check`."""

    output: Folder | None = option(None, "DIR", "The job's output folder.")
    work_dir: Folder | None = option(None, "DIR", "Its work folder, if that is apart.")
    tables: Folder | None = option(None, "DIR", "The folder of its tables, if that is apart.")


ANALYTICS = {"pagerank": "pagerank", "components": "component", "distances": "distances"}
"""The column, or the feature, that each gives."""
PLAIN_EDGES = {
    "edges": ("table", "TABLE", "The edges: a Delta table's path, URI or catalog name."),
    "src": ("src", "COLUMN", "The column of sources. (default: src)"),
    "dst": ("dst", "COLUMN", "The column of targets. (default: dst)"),
    "where": ("where", "SQL", "Keep the edges for which this condition holds."),
    "edge_features": ("features", "LIST", "The edge table's feature columns."),
    "edge_split": ("split", "SPLIT", "A column of split names, or ratios: train=0.9,test=0.1."),
    "edge_label": ("label", "COLUMN", "The edge table's label column."),
    "time": ("time", "COLUMN", "The edges' time: a timestamp, a date, a number or ISO text."),
    "time_unit": ("time_unit", "s|ms|us|ns", "Takes numbers as that long since 1970."),
    "time_split": ("time_split", "LIST", "Splits in order of time: train,2024-06-01,test."),
    "edge_transforms": ("transforms", "LIST", "As --transforms, for the edges' features."),
    "merge": ("merge", "sum|mean|min|max", "Merges a pair's features under --undirected."),
    "edges_version": ("version", "N", "The edge table's version. By default, the newest."),
}
PLAIN_NODES = {
    "vertices": ("table", "TABLE", "A vertex table, which adds isolated vertices and attributes."),
    "id": ("id", "COLUMN", "The vertex table's id column. (default: id)"),
    "features": ("features", "LIST", "The vertex table's feature columns."),
    "transforms": (
        "transforms",
        "LIST",
        "By feature: category, log1p, standardize, float16 or int8, as in age=log1p+int8.",
    ),
    "label": ("label", "COLUMN", "The vertex table's label column."),
    "split": ("split", "SPLIT", "A column of split names, or ratios: train=0.8,test=0.2."),
    "vertex_time": ("time", "COLUMN", "When each vertex came to be, of a kind that --time takes."),
    "vertex_time_unit": ("time_unit", "s|ms|us|ns", "As --time-unit, for --vertex-time."),
    "assignment": ("assignment", "TABLE", "Take the owners from a table of id and part."),
    "assignment_where": ("assignment_where", "SQL", "Use just these rows of that table."),
    "vertices_version": ("version", "N", "The vertex table's version. By default, the newest."),
}
"""The shorthand for a plain graph: the key that each fills in, its metavar and its help."""
OWNERS = {"assignment", "assignment_where"}
OF_THE_CUT = {"output", *affecting(RefreshSettings, _CUT), *PLAIN_EDGES, *OWNERS}
"""A refresh leaves these as they were. Its settings file may have them, being the job's own."""
