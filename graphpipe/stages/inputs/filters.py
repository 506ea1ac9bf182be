"""Tell whether a SQL condition is sure to keep the same rows of one version of a table.

One that reads the clock, chance, the session's time zone or another table is not. Since any
function may do so, only what is listed here counts as deterministic. The rest merely costs a copy.
"""

import re
from collections.abc import Mapping

_TOKEN = re.compile(
    r"""(?P<text>'[^'\\]*'|"[^"\\]*")|`(?P<quoted>[^`]*)`|[0-9.]+(?![\w.])"""
    r"""|(?P<word>\w+)(?P<call>\s*\()?|(?P<unsure>--|/\*|['"`:?$])|\S"""
)
_MOMENT = re.compile(r"today|now|yesterday|tomorrow|\$\{", re.I)
"""Spark reads these words in a string as dates, and fills in variables."""
_CLOCK = re.compile(
    r"\b(current_(date|time|timestamp)|localtimestamp)\b|\b(now|curdate|unix_timestamp)\s*\(\s*\)"
    r"""|['"](today|now|yesterday|tomorrow)['"]""",
    re.I,
)
_DETERMINISTIC = {
    *("and", "or", "not", "is", "null", "true", "false", "in", "between", "like", "ilike"),
    *("rlike", "case", "when", "then", "else", "end", "distinct", "as", "div", "cast", "date"),
    *("int", "bigint", "long", "double", "float", "string", "boolean"),
}
_DETERMINISTIC_FUNCTIONS = {
    *("abs", "coalesce", "isnull", "isnotnull", "isnan", "least", "greatest", "pmod", "mod"),
    *("lower", "upper", "length", "size", "startswith", "endswith", "contains", "substring"),
    *("hash", "xxhash64", "array_contains", "year", "month", "day"),
}


def is_deterministic(condition: str, columns: Mapping[str, str]) -> bool:
    """`columns` has each column's type, as Spark writes it."""
    zoneless = {name.lower() for name, kind in columns.items() if "timestamp" not in kind}
    for token in _TOKEN.finditer(condition):
        name = (token["word"] or token["quoted"] or "").lower()
        known = _DETERMINISTIC | (_DETERMINISTIC_FUNCTIONS if token["call"] else zoneless)
        if token["unsure"] or _MOMENT.search(token["text"] or "") or (name and name not in known):
            return False
    return True


def reads_the_clock(condition: str) -> bool:
    return bool(_CLOCK.search(condition))
