"""The edges' times as integers, and splits that are cut by them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.format.attributes import TIME, Attributes, Times
from graphpipe.format.times import dwarfs, microseconds
from graphpipe.settings.timeline import Cut, cut_of
from graphpipe.spark.failures import input_error
from graphpipe.spark.work import union
from graphpipe.stages.inputs.columns import as_text, find_column, such_as

_DAY = 86_400_000_000
_A_YEAR = 365 * _DAY
_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1e-3}
_ISO = r"^\s*(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[-+]\d\d(?::?\d\d)?)?)?\s*$"
_LAST_MOMENT = microseconds(datetime.max)
_BUCKET_BITS = 14


def time_column(frame: DataFrame, name: str, table: str, unit: str | None = None) -> Column:
    """It keeps its kind until the edges are cleaned. No step depends on Spark's time zone."""
    column, kind = find_column(frame, name, table)
    if unit and not isinstance(kind, T.NumericType):
        raise InputError(f"{name} of {table} is {kind.simpleString()}. Leave out its time unit.")
    if isinstance(kind, T.StringType | T.VarcharType | T.CharType):
        column, kind = _from_iso(as_text(column), f"{name} of {table}"), T.TimestampType()
    if isinstance(kind, T.TimestampType):
        return F.struct(F.unix_micros(column).alias("moment"))
    if isinstance(kind, T.DateType | T.TimestampNTZType):
        micros = F.unix_date(column.cast("date")).cast("long") * _DAY
        if isinstance(kind, T.TimestampNTZType):
            micros += (F.hour(column) * 60 + F.minute(column)).cast("long") * 60_000_000
            micros += (F.date_part(F.lit("SECOND"), column) * 1_000_000).cast("long")
        return F.struct(micros.alias("moment"))
    if not isinstance(kind, T.NumericType):
        raise InputError(
            f"A time is a timestamp, a date, a number or text in ISO 8601, but {name} of {table} "
            f"is {kind.simpleString()}. Cast it."
        )
    is_whole = isinstance(kind, T.DecimalType) and not kind.scale and kind.precision <= 18
    if is_whole or isinstance(kind, T.IntegralType):
        number = column.cast("long")
        if not unit:
            return F.struct(number.alias("number"))
        if unit == "ns":
            return F.struct(F.call_function("div", number, F.lit(1000)).alias("moment"))
    else:
        number, unit = F.nanvl(column.cast("double"), F.lit(None)), unit or "s"
    most, scale = _LAST_MOMENT // _MICROSECONDS[unit], _MICROSECONDS[unit]
    fault = input_error(f"{name} of {table} goes beyond the year 9999 in {unit}. Correct its unit.")
    micros = F.when(~number.between(-most, most), fault).otherwise(F.round(number * scale))
    return F.struct(micros.cast("long").alias("moment"))


def _from_iso(text: Column, title: str) -> Column:
    """Spell out every part, since Spark would take a missing zone from the session."""
    date, minutes, seconds, zone = (
        F.nullif(F.regexp_extract(text, _ISO, group), F.lit("")) for group in range(1, 5)
    )
    usual = (minutes, "00:00"), (seconds, ":00"), (zone, "Z")
    whole = F.concat(date, F.lit("T"), *(F.coalesce(part, F.lit(fill)) for part, fill in usual))
    fault = input_error(f"{title} has the time '", text, "'. Write times as in 2024-03-01T10:00.")
    return F.when(text.isNotNull(), F.coalesce(F.try_to_timestamp(whole), fault))


@dataclass(frozen=True)
class Span:
    are_moments: bool
    first: int | None
    last: int | None


def with_integer_times(edges: DataFrame) -> DataFrame:
    return edges.withColumn(TIME, F.col(f"{TIME}.{_kind(edges)}"))


def _kind(edges: DataFrame) -> str:
    return str(edges.select(f"{TIME}.*").columns[0])


def span_of(edges: DataFrame, given: DataFrame, name: str, table: str) -> Span:
    """The `edges` have integer times, and the `given` ones what `time_column` made."""
    ((nulls, first, last),) = edges.agg(
        F.count_if(F.isnull(TIME)), F.min(TIME), F.max(TIME)
    ).collect()
    if nulls:
        raise InputError(
            f"{name} of {table} is null in {nulls:,} rows, such as "
            f"{such_as(edges, F.isnull(TIME))}. Repair them, or leave them out with --where."
        )
    return Span(_kind(given) == "moment", first, last)


def check_one_timeline(spans: Mapping[str, Span]) -> None:
    """Take them by edge type. A constant 0 or 1 stands for "always", in any unit."""
    for (name, one), (other_name, other) in itertools.permutations(spans.items(), 2):
        # Moments are in one unit, unless a wrong time_unit has put some at the start of 1970.
        may_slip = 1 < (other.last or 0) < (_A_YEAR if other.are_moments else math.inf)
        if one.are_moments and not other.are_moments:
            fault = f"The times of {name} are moments, and those of {other_name} are integers"
        elif may_slip and dwarfs(one.first or 0, other.last or 0):
            fault = f"{name} starts at the time {one.first}, and {other_name} ends at {other.last}"
        else:
            continue
        raise InputError(
            f"{fault}. All types share one timeline, so give each type with integer times the "
            "time_unit that they are in: s, ms, us or ns."
        )


class Buckets(NamedTuple):
    """Sorts times by their bits from `shift` up, if those from `wider` up are among the `found`."""

    shift: int
    wider: int
    found: list[int] | None


Count = Callable[[list[str], Buckets], np.ndarray]
"""Returns the buckets, ascending, and how many edges of some types each has, as two rows."""


def count_in_frames(frames: Mapping[str, DataFrame], names: list[str], by: Buckets) -> np.ndarray:
    rows = union([frames[name].select(TIME) for name in names])
    rows = rows.where(F.shiftright(TIME, by.wider).isin(by.found)) if by.found else rows
    counted = rows.groupBy(F.shiftright(TIME, by.shift)).count().collect()
    return np.array(sorted(map(tuple, counted)), np.int64).T


def times_of(
    spans: Mapping[str, Span], timelines: Mapping[str, list[str]], count: Count
) -> dict[str, Times]:
    """All are by edge type. Shares are of all types that use them, together."""
    check_one_timeline(spans)
    are_moments = any(span.are_moments for span in spans.values())
    cuts = {name: list(map(cut_of, timeline[1::2])) for name, timeline in timelines.items()}
    sharing = [name for name in cuts if isinstance(cuts[name][0], Fraction)]
    shares = sorted({cut for name in sharing for cut in cuts[name] if isinstance(cut, Fraction)})
    bounds = [t for name in sharing for t in (spans[name].first, spans[name].last) if t is not None]
    found = _at_shares(functools.partial(count, sharing), bounds or [0], shares)
    starts = {
        name: {
            split: found[cut] if isinstance(cut, Fraction) else _as_stored(cut, are_moments, name)
            for split, cut in zip(timeline[2::2], cuts[name], strict=True)
        }
        for name, timeline in timelines.items()
    }
    return {name: Times(are_moments, starts.get(name, {})) for name in spans}


def split_by_time(attributes: Attributes) -> Column:
    """An edge at a cut is in the later split."""
    names, starts = attributes.timeline, attributes.times.starts if attributes.times else {}
    earlier = zip(names, starts.values(), strict=False)
    return F.coalesce(*(F.when(F.col(TIME) < t, F.lit(n)) for n, t in earlier), F.lit(names[-1]))


def of_empty_splits(names: list[str], counts: Iterable[int], table: str) -> list[str]:
    return [
        f"No edge of {table} has a time in the split {name}. Move the cuts of --time-split."
        for name, count in zip(names, counts, strict=True)
        if not count
    ]


def _as_stored(cut: Cut, are_moments: bool, table: str) -> int:
    if isinstance(cut, datetime) != are_moments:
        wanted = "dates such as 2024-06-01" if are_moments else "integers, as its times are"
        raise InputError(f"Cannot cut {table} at {cut}. Give --time-split shares, or {wanted}.")
    if isinstance(cut, datetime):
        return microseconds(cut)
    return int(cut)


def _at_shares(
    count: Callable[[Buckets], np.ndarray], bounds: list[int], shares: list[Fraction]
) -> dict[Fraction, int]:
    """Return the time of the edge that has each share of them before it.

    Spark's exact quantile gathers all values, and its approximate one depends on their order. So
    each pass counts the edges by some more bits of their time.
    """
    shift, found = (max(bounds) - min(bounds)).bit_length(), dict.fromkeys(shares, min(bounds))
    ranks: dict[Fraction, int] = {}
    while shift:
        shift, wider, is_first = max(shift - _BUCKET_BITS, 0), shift, not ranks
        buckets, sizes = count(Buckets(shift, wider, None if is_first else [*found.values()]))
        ranks = ranks or {share: math.floor(share * int(sizes.sum())) for share in shares}
        for share in shares:
            within = slice(None) if is_first else buckets >> wider - shift == found[share]
            ends = np.cumsum(sizes[within])
            at = np.searchsorted(ends, ranks[share], side="right")
            found[share] = int(buckets[within][at])
            ranks[share] -= int(ends[at] - sizes[within][at])
    return found
