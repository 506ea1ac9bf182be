"""Open every input at one version and check its columns, before any heavy work."""

from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from graphpipe.errors import InputError
from graphpipe.schema import Schema
from graphpipe.settings import NodeSource, Source
from graphpipe.sources.columns import filtered, id_column, part_column
from graphpipe.sources.delta import Pin, pin_table
from graphpipe.sources.features import attribute_columns, with_usual_columns


@dataclass(frozen=True)
class Input:
    frame: DataFrame
    """Just the columns in use: `src` and `dst`, or `id`, and then the attributes."""
    title: str
    pin: Pin | None
    """None for a caller's DataFrame."""


@dataclass(frozen=True)
class Inputs:
    tables: dict[str, Input]
    """By `edges/<edge type>`, `nodes/<node type>` and `assignments/<node type>`."""
    id_types: dict[str, str]
    nodes: dict[str, NodeSource]
    """The node types' settings, now that their tables' columns are known."""

    @property
    def pins(self) -> dict[str, Pin]:
        return {key: table.pin for key, table in self.tables.items() if table.pin}


def open_inputs(spark: SparkSession, schema: Schema, earlier: Mapping[str, Pin]) -> Inputs:
    """Where an `earlier` attempt pinned the same table, read the version that it read."""
    tables: dict[str, Input] = {}
    nodes = dict(schema.nodes)
    id_types: dict[str, tuple[str, str]] = {}
    opened: dict[tuple[str, int | None], tuple[DataFrame, Pin]] = {}

    def read(table: str, version: int | None) -> tuple[DataFrame, Pin]:
        if (table, version) not in opened:  # A table that is used twice is pinned once.
            opened[table, version] = pin_table(spark, table, version)
        return opened[table, version]

    def add(key: str, source: Source, ids: dict[str, tuple[str, str]]) -> None:
        frame, pin, title = source.table, None, f"the DataFrame for {key}"
        if isinstance(source.table, str):
            frame, pin = read(source.table, source.version)
            if key in earlier and earlier[key].table_id == pin.table_id and earlier[key] != pin:
                frame, pin = read(source.table, earlier[key].version)
            title = pin.table
        elif source.version is not None:
            raise InputError(f"A DataFrame has no versions. Leave out the version of {key}.")
        assert frame is not None
        frame, columns = filtered(frame, source.where, title), []
        for alias, (name, node_type) in ids.items():
            column, kind, words = id_column(frame, name, title)
            known, other = id_types.setdefault(node_type, (kind, words))
            if known != kind:
                raise InputError(
                    f"The ids of the node type {node_type!r} are of two types: {other}, but "
                    f"{words}. Cast one of them, or give them separate node types."
                )
            columns.append(column.alias(alias))
        if isinstance(source, NodeSource):
            source = nodes[node_type] = with_usual_columns(source, frame)
        if key.startswith("assignments/"):
            columns.append(part_column(frame, title))
        columns += attribute_columns(frame, source, title)
        tables[key] = Input(frame.select(*columns), title, pin)

    for edge, source in zip(schema.edge_types, schema.sources, strict=False):
        add(
            f"edges/{edge.name}",
            source,
            {"src": (source.src, edge.src), "dst": (source.dst, edge.dst)},
        )
    for name, node in schema.nodes.items():
        if node.table is not None:
            add(f"nodes/{name}", node, {"id": (node.id, name)})
        if node.assignment is not None:
            owners = Source(table=node.assignment, where=node.assignment_where)
            add(f"assignments/{name}", owners, {"id": ("id", name)})
    return Inputs(tables, {name: id_types[name][0] for name in schema.nodes}, nodes)
