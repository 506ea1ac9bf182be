"""Open every input at one version and check its columns, before any heavy work."""

import contextlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession

from graphpipe.errors import InputError, VanishedError
from graphpipe.format.names import ID_SPACE
from graphpipe.settings.models import NodeSource, Source
from graphpipe.settings.schema import Schema
from graphpipe.spark.session import side_by_side
from graphpipe.stages.inputs.columns import filtered, find_field, id_column, part_column
from graphpipe.stages.inputs.delta import Pin, pin_table
from graphpipe.stages.inputs.features import attribute_columns, with_usual_columns
from graphpipe.stages.inputs.filters import Clock, Filter, reads_the_clock
from graphpipe.stages.inputs.overlaps import check_splits_agree

_Ids = dict[str, tuple[str, str]]
"""By the name that a column of ids gets: the user's name for it, and its node type."""
FOUND = {"features", "label", "split"}
"""The settings whose defaults depend on a vertex table's columns."""


@dataclass(frozen=True)
class Input:
    frame: DataFrame
    """Just the columns in use: `src` and `dst`, or `id`, and then the attributes."""
    title: str
    pin: Pin | None
    """None for a caller's DataFrame, a view, or a table that is not Delta."""
    is_deterministic: bool
    """Every read gives the same rows. Not so a DataFrame, or a filter on chance."""
    whole: DataFrame | None = None
    columns: tuple[Column, ...] = ()
    """The `frame` is these columns of the `whole` table's rows that pass the filter."""


@dataclass(frozen=True)
class Inputs:
    titles: dict[str, str]
    """By `edges/<edge type>`, `nodes/<node type>` and `assignments/<node type>`."""
    pins: dict[str, Pin]
    id_types: dict[str, str]
    nodes: dict[str, NodeSource]
    """The node types' settings, now that their tables' columns are known."""
    tables: dict[str, Input] = field(default_factory=dict)
    """Empty if the inputs were recalled, not opened."""
    hashes: dict[str, str] = field(default_factory=dict)
    """Of the rows of the inputs that are not deterministic."""
    filters: dict[str, Filter] = field(default_factory=dict)
    """Of those that are."""

    def describe(self) -> dict[str, Any]:
        """Return what `recall` takes, as JSON values."""
        return {
            "titles": self.titles,
            "pins": {key: asdict(pin) for key, pin in self.pins.items()},
            "id_types": self.id_types,
            "hashes": self.hashes,
            "filters": {key: asdict(kept) for key, kept in self.filters.items()},
            "columns": {n: node.model_dump(include=FOUND) for n, node in self.nodes.items()},
        }

    @classmethod
    def recall(cls, schema: Schema, saved: Mapping[str, Any]) -> "Inputs | None":
        """Know an earlier attempt's tables without opening them: its versions may be gone."""
        if "hashes" not in saved or saved["pins"].keys() != saved["titles"].keys():
            return None
        nodes = {n: node.model_copy(update=saved["columns"][n]) for n, node in schema.nodes.items()}
        known = saved["titles"], _pins(saved), saved["id_types"], nodes
        return cls(*known, hashes=saved["hashes"], filters=_filters(saved))


def _pins(saved: Mapping[str, Any]) -> dict[str, Pin]:
    return {key: Pin(**pin) for key, pin in saved.get("pins", {}).items()}


def _filters(saved: Mapping[str, Any]) -> dict[str, Filter]:
    return {key: Filter(**kept) for key, kept in saved.get("filters", {}).items()}


def with_frames(spark: SparkSession, schema: Schema, inputs: Inputs) -> Inputs:
    return inputs if inputs.tables else open_inputs(spark, schema, inputs.describe())


def _sources(schema: Schema) -> dict[str, tuple[Source, _Ids]]:
    found: dict[str, tuple[Source, _Ids]] = {}
    edges = [] if schema.keeps_cut else schema.sources
    for edge, source in zip(schema.edge_types, edges, strict=False):
        ends = {"src": (source.src, edge.src), "dst": (source.dst, edge.dst)}
        found[f"edges/{edge.name}"] = source, ends
    for name, node in schema.nodes.items():
        if node.table is not None:
            found[f"nodes/{name}"] = node, {"id": (node.id, name)}
        if node.assignment is not None and not schema.keeps_cut:
            owners = Source(table=node.assignment, where=node.assignment_where)
            found[f"assignments/{name}"] = owners, {"id": ("id", name)}
    return found


def _pinned(
    spark: SparkSession,
    sources: Mapping[str, Source],
    earlier: Mapping[str, Pin],
    read_at: datetime | None,
) -> dict[str, tuple[DataFrame, Pin | None]]:
    """Open several tables at a time, since each takes Delta some small jobs, and each just once."""
    wanted = {
        key: (source.table, earlier[key].version if key in earlier else source.version)
        for key, source in sources.items()
        if isinstance(source.table, str)
    }
    opened: dict[str, tuple[DataFrame, Pin | None]] = {}
    with side_by_side(spark) as submit:
        jobs = {
            source: submit(pin_table, spark, *source, read_at)
            for source in dict.fromkeys(wanted.values())
        }
        for key, table in wanted.items():
            with contextlib.suppress(*[InputError] * (key in earlier)):
                opened[key] = jobs[table].result()
            now = opened[key][1] if key in opened else None
            if (pin := earlier.get(key)) and not (now and now.is_same(pin)):
                raise VanishedError(
                    f"This run began on version {pin.version} of {pin.table}, which can no longer "
                    "be read: it was vacuumed, or the table was replaced. Choose a new --run-id."
                )
    return opened


def open_inputs(spark: SparkSession, schema: Schema, saved: Mapping[str, Any]) -> Inputs:
    """Read the versions that an earlier attempt `saved`, and otherwise the newest."""
    tables: dict[str, Input] = {}
    nodes, sources = dict(schema.nodes), _sources(schema)
    id_types: dict[str, tuple[str, str]] = {}
    spaces: dict[str, str] = {}
    bare = {key: source for key, (source, _) in sources.items()}
    pinned = _pinned(spark, bare, _pins(saved), schema.settings.read_at)
    filters, clock = _filters(saved), Clock(spark)
    if zones := {kept.time_zone for kept in filters.values()} - {None, clock.time_zone}:
        raise VanishedError(
            f"This run's filter began in the time zone {zones.pop()}, and Spark's is now "
            f"{clock.time_zone}. Set spark.sql.session.timeZone, or choose a new --run-id."
        )

    def add(key: str, source: Source, ids: _Ids) -> None:
        frame, pin, title = source.table, None, f"the DataFrame for {key}"
        if key in pinned:
            frame, pin = pinned[key]
            title = pin.table if pin else str(source.table)
        elif source.version is not None:
            raise InputError(f"A DataFrame has no versions. Leave out the version of {key}.")
        elif schema.settings.read_at:
            raise InputError(f"A DataFrame has no past, as that for {key}. Leave out --read-at.")
        if schema.settings.read_at and reads_the_clock(source.where or ""):
            raise InputError(
                f"The filter {source.where!r} would go by today's clock, and not by --read-at. "
                "Write the date out in it."
            )
        assert frame is not None
        whole, frame, columns = frame, filtered(frame, source.where, title), []
        if (
            pin
            and source.where
            and (kept := filters.get(key) or clock.pinned(source.where, dict(whole.dtypes)))
        ):
            filters[key] = kept
            frame = frame if kept.where == source.where else whole.where(kept.where)
        deterministic = pin is not None and (not source.where or key in filters)
        for alias, (name, node_type) in ids.items():
            column, kind, words = id_column(frame, name, title, schema.settings.ids == "string")
            known, other = id_types.setdefault(node_type, (kind, words))
            if known != kind:
                raise InputError(
                    f"The ids of the node type {node_type!r} are of two types: {other}, but "
                    f"{words}. Pass --ids string, or give them separate node types."
                )
            space = find_field(frame, name, title).metadata.get(ID_SPACE)
            if space and spaces.setdefault(node_type, space) != space:
                raise InputError(
                    f"{name} of {title} has ids of {space}, which would be merged with those of "
                    f"{spaces[node_type]}. Give them separate node types, in --config."
                )
            columns.append(column.alias(alias))
        if isinstance(source, NodeSource):
            source = nodes[node_type] = with_usual_columns(source, frame)
        if key.startswith("assignments/"):
            columns.append(part_column(frame, title))
        columns += attribute_columns(frame, source, title)
        tables[key] = Input(frame.select(*columns), title, pin, deterministic, whole, (*columns,))

    for key, (source, ids) in sources.items():
        add(key, source, ids)
    titles = {key: table.title for key, table in tables.items()}
    pins = {key: table.pin for key, table in tables.items() if table.pin}
    if not schema.keeps_cut:
        check_splits_agree(schema, pins)
    kinds = {name: id_types[name][0] for name in schema.nodes if name in id_types}
    return Inputs(titles, pins, kinds, nodes, tables, filters=filters)
