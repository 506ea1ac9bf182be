"""Splits of vertices and edges: from a column, or from ratios by a seeded hash of the ids."""

import itertools

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format.attributes import SPLIT
from graphpipe.limits import MAX_SPLITS
from graphpipe.settings.models import Source, file_names

_STEPS = 2**40


def hashed_split(ratios: dict[str, float], seed: int, *ids: Column) -> Column:
    """Depends on nothing but the ids and the seed, so a split is stable as the graph grows."""
    draw = F.pmod(F.xxhash64(F.lit(seed).cast("long"), F.lit(SPLIT), *ids), _STEPS)
    names = sorted(ratios)
    bounds = itertools.accumulate(ratios[name] for name in names)
    choices = [
        F.when(draw < round(b * _STEPS), F.lit(n)) for n, b in zip(names, bounds, strict=True)
    ]
    return F.coalesce(*choices)


def edge_split(ratios: dict[str, float], seed: int, same_type: bool) -> Column:
    """Within a node type the ends are unordered, so no held-out link leaks through its opposite."""
    if same_type:
        return hashed_split(ratios, seed, F.least("src", "dst"), F.greatest("src", "dst"))
    return hashed_split(ratios, seed, F.col("src"), F.col("dst"))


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
