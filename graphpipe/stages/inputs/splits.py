"""Splits of vertices and edges: from a column, or from ratios by a seeded hash of the ids."""

import itertools

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import SPLIT, TRAIN, lacks_training_split
from graphpipe.limits import MAX_SPLITS
from graphpipe.settings.models import Source, file_names
from graphpipe.settings.schema import EdgeType, Schema

_STEPS = 2**40


def hashed_split(schema: Schema, ratios: dict[str, float], *ids: Column) -> Column:
    """Depends on nothing but the ids and the seed, so a split is stable as the graph grows."""
    seed, names = F.lit(schema.settings.split_seed).cast("long"), sorted(ratios)
    draw = F.pmod(F.xxhash64(seed, F.lit(SPLIT), *ids), _STEPS)
    bounds = itertools.accumulate(ratios[name] for name in names)
    choices = [
        F.when(draw < round(b * _STEPS), F.lit(n)) for n, b in zip(names, bounds, strict=True)
    ]
    return F.coalesce(*choices)


def edge_split(schema: Schema, edge: EdgeType) -> Column:
    """Draw one split for `a → b` and `b → a`, so that no held-out link leaks through its opposite.

    Between two node types, the first edge type with ratios says which id comes first.
    """
    ratios, ends = schema.sources[edge.source].split, [F.col("src"), F.col("dst")]
    assert isinstance(ratios, dict)
    first = next(
        source
        for source in schema.sources
        if isinstance(source.split, dict) and {*source.type[::2]} == {edge.src, edge.dst}
    )
    if edge.src == edge.dst:
        ends = [F.least(*ends), F.greatest(*ends)]
    return hashed_split(schema, ratios, *ends[:: 1 if first.type[0] == edge.src else -1])


def of_split_names(splits: list[str], table: str, of_edges: bool) -> list[str]:
    effect = "a trainer must say which are held_out=" if of_edges else "none is balanced"
    words = f"No split of {table} is named {TRAIN!r}, so of {', '.join(splits)} {effect}."
    return [words] * lacks_training_split(splits)


def split_names(frame: DataFrame, source: Source, table: str) -> list[str]:
    if not isinstance(source.split, str):
        return sorted(source.split or [])
    rows = frame.select(SPLIT).where(F.col(SPLIT) != "").distinct().limit(MAX_SPLITS + 1).collect()
    try:
        if len(rows) > MAX_SPLITS:
            raise ValueError(f"it has over {MAX_SPLITS} values")
        return file_names(sorted(row[0] for row in rows))
    except ValueError as error:
        raise InputError(f"{source.split} of {table} cannot name splits: {error}.") from None
