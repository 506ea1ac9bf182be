"""The columns of a node type's degree frame.

It has `id`, its `slot` in the id counts, and for each source that touches the type a count named by
`end_column`. Degrees of stored edge types, reverse and undirected too, are sums of those. It also
counts the vertex's rows in its table, `listed`, and those of them in the split `train`.
"""

import numpy as np
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from graphpipe.settings.schema import EdgeType, Schema

LISTED = "listed"
NEW = "new"
"""If only the change was read: how many of the vertex's edges the previous run lacked."""
HAS_ROW = "has_row"
"""In the table `vertices`, where some may have been added from edges."""


def end_column(source: int, end: str) -> str:
    return f"{end}_{source}"


def degree_terms(edge: EdgeType, side: str) -> list[str]:
    if edge.undirected:
        return [end_column(edge.source, "src"), end_column(edge.source, "dst")]
    at_source = (side == "out") != bool(edge.reverse_of)
    return [end_column(edge.source, "src" if at_source else "dst")]


def total_terms(schema: Schema, node_type: str, *sides: str) -> list[str]:
    """For a node type's degrees over all edge types."""
    ends = [(e, s) for e in schema.edge_types for s in sides if e.node_type(s) == node_type]
    return [term for edge, side in ends for term in degree_terms(edge, side)]


def added_up(table: pa.Table, terms: list[str]) -> np.ndarray:
    return sum((table[term].to_numpy() for term in terms), np.zeros(len(table), np.int64))


def degree(edge: EdgeType, side: str) -> Column:
    return F.expr(" + ".join(degree_terms(edge, side)))
