"""Times as they are stored, and how to tell that two are in different units."""

from datetime import UTC, datetime, timedelta

YEAR = 31_556_952_000_000
"""In microseconds. An age is given in these."""
ALWAYS = -(2**62)
"""The time of a vertex that its table lacks."""
_LIKE_AN_EPOCH = 10**8
"""1973, in seconds."""
_FACTOR = 50
"""Units differ by 1,000 or more, and a date such as 20240301 from its seconds by 85."""


def microseconds(moment: datetime) -> int:
    """Count from 1970. A moment with no zone is in UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)


def dwarfs(large: int, small: int) -> bool:
    """Say if two times are too far apart to be in one unit."""
    return large >= _LIKE_AN_EPOCH and large > _FACTOR * abs(small)
