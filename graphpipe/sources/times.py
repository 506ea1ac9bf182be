"""The edges' times as integers, and splits that are cut by them."""

import math
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.format.attributes import SPLIT, TIME, Times
from graphpipe.settings.timeline import Cut, cut_of
from graphpipe.sources.columns import examples, find_column

_DAY = 86_400_000_000
_BUCKET_BITS = 14


def time_column(frame: DataFrame, name: str, table: str) -> Column:
    """It keeps its kind until the edges are cleaned. No step depends on Spark's time zone."""
    column, kind = find_column(frame, name, table)
    if isinstance(kind, T.TimestampType):
        return F.struct(F.unix_micros(column).alias("moment"))
    if isinstance(kind, T.DateType | T.TimestampNTZType):
        micros = F.unix_date(column.cast("date")).cast("long") * _DAY
        if isinstance(kind, T.TimestampNTZType):
            micros += (F.hour(column) * 60 + F.minute(column)).cast("long") * 60_000_000
            micros += (F.date_part(F.lit("SECOND"), column) * 1_000_000).cast("long")
        return F.struct(micros.alias("moment"))
    is_whole = isinstance(kind, T.DecimalType) and not kind.scale and kind.precision <= 18
    if not (is_whole or isinstance(kind, T.IntegralType)):
        raise InputError(
            f"A time is a timestamp, a date or an integer, but {name} of {table} is "
            f"{kind.simpleString()}. Cast it."
        )
    return F.struct(column.cast("long").alias("number"))


def with_integer_times(edges: DataFrame, name: str, table: str) -> tuple[DataFrame, bool]:
    """Also say if they are microseconds."""
    (kind,) = edges.select(f"{TIME}.*").columns
    edges = edges.withColumn(TIME, F.col(f"{TIME}.{kind}"))
    if count := (missing := edges.where(F.isnull(TIME))).count():
        raise InputError(
            f"{name} of {table} is null in {count:,} rows, such as "
            f"{examples(missing.select('src', 'dst'))}. Mend them, or leave them out with --where."
        )
    return edges, kind == "moment"


def split_by_time(
    edges: DataFrame, timeline: list[str], are_moments: bool, table: str
) -> tuple[DataFrame, Times, list[str]]:
    """An edge at a cut is in the later split. Also return the warnings."""
    names, cuts = timeline[::2], list(map(cut_of, timeline[1::2]))
    shares = _at_shares(edges, [cut for cut in cuts if isinstance(cut, Fraction)])
    starts = [
        shares[cut] if isinstance(cut, Fraction) else _as_stored(cut, are_moments, table)
        for cut in cuts
    ]
    later = [F.when(F.col(TIME) < start, F.lit(n)) for n, start in zip(names, starts, strict=False)]
    edges = edges.withColumn(SPLIT, F.coalesce(*later, F.lit(names[-1])))
    found = {row[0] for row in edges.select(SPLIT).distinct().collect()}
    warnings = [
        f"No edge of {table} has a time in the split {name}. Move the cuts of --time-split."
        for name in names
        if name not in found
    ]
    return edges, Times(are_moments, dict(zip(names[1:], starts, strict=True))), warnings


def _as_stored(cut: Cut, are_moments: bool, table: str) -> int:
    if isinstance(cut, datetime) != are_moments:
        wanted = "dates such as 2024-06-01" if are_moments else "integers, as its times are"
        raise InputError(f"Cannot cut {table} at {cut}. Give --time-split shares, or {wanted}.")
    if isinstance(cut, datetime):
        return (cut - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
    return int(cut)


def _at_shares(edges: DataFrame, shares: list[Fraction]) -> dict[Fraction, int]:
    """Return the time of the edge that has each share of them before it.

    Spark's exact quantile gathers all values, and its approximate one depends on their order. So
    each pass counts the edges by some more bits of their time.
    """
    if not shares:
        return {}
    count, low, high = edges.agg(F.count(TIME), F.min(TIME), F.max(TIME)).collect()[0]
    if not count:
        return dict.fromkeys(shares, 0)
    ranks = {share: math.floor(share * count) for share in shares}
    shift, found, rows = (high - low).bit_length(), dict.fromkeys(shares, low), edges
    while shift:
        shift, wider = max(shift - _BUCKET_BITS, 0), shift
        counted = rows.groupBy(F.shiftright(TIME, shift)).count().collect()
        buckets, sizes = np.array(sorted(map(tuple, counted)), np.int64).T
        for share in shares:
            own = buckets >> wider - shift == found[share] if rows is not edges else slice(None)
            ends = np.cumsum(sizes[own])
            at = np.searchsorted(ends, ranks[share], side="right")
            found[share] = int(buckets[own][at])
            ranks[share] -= int(ends[at] - sizes[own][at])
        rows = edges.where(F.shiftright(TIME, shift).isin(list(found.values())))
    return found
