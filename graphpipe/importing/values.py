"""Tell what fields hold, and convert them. All of it works on whole arrays.

Arrow's own inference goes by the first lines, and takes `007` for 7.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MOMENT, VECTOR = pa.timestamp("us", "UTC"), pa.list_(pa.float64())
TYPES = {
    pa.int64(): {"integer"},
    pa.float64(): {"integer", "number"},
    pa.bool_(): {"boolean"},
    pa.date32(): {"date"},
    MOMENT: {"date", "moment"},
    VECTOR: {"vector", "comma"},
}
"""A column gets the first that holds all its kinds of value."""
_DATE = r"\d{4}[-/]\d\d[-/]\d\d"
_MISSING = r"#?n/a|na|<na>|null|none|\\n"
_GROUPS = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern))


def _number(sign: str) -> str:
    return rf"[-+]?(((0|[1-9]\d*)([{sign}]\d*)?|[{sign}]\d+)(e[-+]?\d+)?|nan|inf|infinity)"


def _grouped(sign: str) -> str:
    """Only with both signs is it plain which is which, as in `1.234,5`."""
    return rf"{_number(sign)}|[-+]?[1-9]\d{{0,2}}({_GROUPS[sign]}\d{{3}}){{1,4}}[{sign}]\d+"


def _is_integer(cells: pa.Array) -> np.ndarray:
    """Only if it fits 64 bits and comes back as written: `007` and `+7` are not."""
    digits, most = cells, str(2**63 - 1)
    if np.any(np.asarray(signed := pc.starts_with(cells, "-"))):
        digits = pc.if_else(signed, pc.utf8_slice_codeunits(cells, 1), cells)
        most = pc.if_else(signed, str(2**63), most)
    length = pc.binary_length(digits).to_numpy()
    fits = (
        length < 19 if length.max() < 19 else (length + np.asarray(pc.greater(digits, most))) < 20
    )
    padded = np.asarray(pc.starts_with(digits, "0")) & (pc.binary_length(cells).to_numpy() > 1)
    return np.asarray(np.asarray(pc.ascii_is_decimal(digits)) & fits & ~padded)


def kinds_of(cells: pa.Array, decimal: str) -> Iterator[tuple[str, np.ndarray]]:
    """Give each field the first kind that fits it. Yield the positions of each kind."""
    item = _number(".")
    patterns = {
        "empty": "",
        "digits": r"[-+]?(0\d+|\d{16,})",  # A double would change these.
        "number": _grouped(decimal),
        "missing": _MISSING,
        "comma": rf"{_grouped(',')}|[-+]?\d{{1,3}}(,\d{{3}})+",
        "boolean": "true|false",
        "date": _DATE,
        "moment": rf"{_DATE}(?-i:[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z| UTC| ?[-+]\d\d(:?\d\d)?)?)",
        "local date": r"\d\d?[-/. ](\d\d?|[a-z]{3})[-/. ]\d{4}( .*)?",
        "text": r"(.*[\[, ])?[-+]?\d{16,}([\], ].*)?",  # No vector, for the same reason.
        "vector": rf"{item}(, ?{item})+|\[\s*{item}((,\s*|\s+){item})*\s*\]",
    }
    left = np.arange(len(cells))
    for kind, pattern in {"integer": None, **patterns}.items():
        holds = _is_integer(cells) if pattern is None else matches(cells, f"(?i)^(?:{pattern})$")
        if holds.any():
            is_real = kind not in ("date", "moment") or _are_moments(cells.filter(pa.array(holds)))
            yield kind if is_real else "text", left[holds]
            if holds.all():
                return
            cells, left = cells.filter(pa.array(~holds)), left[~holds]
    yield "text", left


def _are_moments(cells: pa.Array) -> bool:
    try:
        return converted(cells, MOMENT, ".", False) is not None
    except pa.ArrowInvalid:  # Such as 0000-00-00.
        return False


def converted(cells: pa.Array, kind: pa.DataType, decimal: str, may_lack: bool) -> pa.Array:
    if may_lack:
        lacking = matches(cells, "^$" if kind == pa.string() else f"(?i)^(|{_MISSING})$")
        cells = pc.if_else(lacking, pa.scalar(None, pa.string()), cells)
    rewrites = {
        pa.float64(): {rf"^\+|{_GROUPS[decimal]}": "", ",": "."},
        pa.date32(): {"/": "-"},
        MOMENT: {  # With no zone it is in UTC, as the job takes it.
            "/": "-",
            f"^{_DATE}$": r"\0T00:00",
            r"(\.\d{6})\d+| UTC| ([-+])": r"\1\2",
            r"[T ][\d:.]+$": r"\0Z",
        },
        VECTOR: {r"^\[\s*|\s*\]$|\+": "", r"[,\s]+": ","},
    }
    for pattern, replacement in rewrites.get(kind, {}).items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return (pc.split_pattern(cells, ",") if kind == VECTOR else cells).cast(kind)
