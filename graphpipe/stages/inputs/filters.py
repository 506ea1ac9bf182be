"""Tell whether a SQL condition is sure to keep the same rows of one version of a table.

The clock is written into it, and the time zone is kept beside it. One that reads chance or another
table is not. Since any function may do so, only what is listed here counts as deterministic. The
rest costs a copy, and has every night read the whole table.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import SparkSession

_TEXT = r"""(?P<text>'[^'\\]*'|"[^"\\]*")|`(?P<quoted>[^`]*)`"""
_TOKEN = re.compile(
    _TEXT + r"""|[0-9.]+(?![\w.])|(?P<word>\w+)(?P<call>\s*\()?|(?P<unsure>--|/\*|['"`:?$])|\S"""
)
_MOMENT = re.compile(r"today|now|yesterday|tomorrow|\$\{", re.I)
"""Spark reads these words in a string as dates, and fills in variables."""
_CLOCK = re.compile(
    r"\b(current_(date|time|timestamp)|localtimestamp)\b|\b(now|curdate|unix_timestamp)\s*\(\s*\)"
    r"""|['"](today|now|yesterday|tomorrow)['"]""",
    re.I,
)
_CLOCK_CALL = re.compile(
    _TEXT + r"|(?<![\w.])(?:(?P<called>\w+)\s*\(\s*\)|(?P<bare>current_(?:date|timestamp))\b)", re.I
)
_DETERMINISTIC = {
    *("and", "or", "not", "is", "null", "true", "false", "in", "between", "like", "ilike"),
    *("rlike", "case", "when", "then", "else", "end", "distinct", "as", "div", "cast", "date"),
    *("int", "bigint", "long", "double", "float", "string", "boolean"),
    *("timestamp", "timestamp_ntz", "interval"),
}
_UNITS = {
    unit + plural
    for unit in ("year", "month", "week", "day", "hour", "minute", "second")
    for plural in ("", "s")
}
_DETERMINISTIC_FUNCTIONS = {
    *("abs", "coalesce", "isnull", "isnotnull", "isnan", "least", "greatest", "pmod", "mod"),
    *("lower", "upper", "length", "size", "startswith", "endswith", "contains", "substring"),
    *("hash", "xxhash64", "array_contains", "year", "month", "day"),
    *("date_add", "date_sub", "datediff", "add_months", "trunc", "date_trunc", "date_format"),
    *("to_date", "to_timestamp", "unix_timestamp", "from_unixtime", "unix_date"),
    *(f"{way}_{unit}" for way in ("timestamp", "unix") for unit in ("seconds", "millis", "micros")),
}
_ZONED = re.compile("timestamp|unix|date_(trunc|format)|to_date|interval", re.I)


@dataclass(frozen=True)
class Filter:
    where: str
    """With the clock written out."""
    time_zone: str | None = None
    """The session's, if that can matter."""


class Clock:
    """Spark's, read once for all of a run's filters."""

    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark

    @property
    def time_zone(self) -> str:
        return str(self._spark.conf.get("spark.sql.session.timeZone"))

    @functools.cached_property
    def _literals(self) -> dict[str, str]:
        asked = "string(current_date()), unix_micros(now()), string(localtimestamp())"
        date, micros, local = self._spark.sql(f"SELECT {asked}").collect()[0]
        return {
            **dict.fromkeys(["current_date", "curdate"], f"DATE'{date}'"),
            **dict.fromkeys(["current_timestamp", "now"], f"timestamp_micros({micros})"),
            "localtimestamp": f"TIMESTAMP_NTZ'{local}'",
            "unix_timestamp": f"CAST({micros // 10**6} AS BIGINT)",
        }

    def pinned(self, condition: str, columns: Mapping[str, str]) -> Filter | None:
        """Return None unless it is then deterministic. `columns` has each column's type."""
        kinds = {name.lower(): kind for name, kind in columns.items()}

        def literal(token: re.Match[str]) -> str:
            bare, called = (token["bare"] or "").lower(), (token["called"] or "").lower()
            name = called or (bare not in kinds and bare)
            return self._literals.get(name, token[0]) if name else token[0]

        if not is_deterministic(where := _CLOCK_CALL.sub(literal, condition), columns):
            return None
        named = " ".join(kinds[name] for name in named_columns(where, kinds))
        return Filter(where, self.time_zone if _ZONED.search(f"{where} {named}") else None)


def named_columns(condition: str, columns: Mapping[str, str]) -> list[str]:
    """List at least those that a deterministic condition reads."""
    words = {(t["word"] or t["quoted"] or "").lower() for t in _TOKEN.finditer(condition)}
    return [name for name in columns if name.lower() in words]


def is_deterministic(condition: str, columns: Mapping[str, str]) -> bool:
    """Within one time zone."""
    bare = {name.lower() for name in columns}
    bare |= _UNITS if re.search(r"\binterval\b", condition, re.I) else set()
    for token in _TOKEN.finditer(condition):
        name = (token["word"] or token["quoted"] or "").lower()
        known = _DETERMINISTIC | (_DETERMINISTIC_FUNCTIONS if token["call"] else bare)
        if token["unsure"] or _MOMENT.search(token["text"] or "") or (name and name not in known):
            return False
    return not re.search(r"\bunix_timestamp\s*\(\s*\)", condition, re.I)


def reads_the_clock(condition: str) -> bool:
    return bool(_CLOCK.search(condition))
