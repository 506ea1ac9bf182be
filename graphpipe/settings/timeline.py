"""A *timeline* has the names of splits, and between each two the *cut* where the later starts."""

import itertools
import re
from datetime import UTC, datetime
from fractions import Fraction

Cut = Fraction | int | datetime
"""A share of the edges, or a time."""
EXAMPLE = "train,70%,val,85%,test or train,2024-06-01,test"


def cut_of(text: str) -> Cut:
    if re.fullmatch(r"\d{1,2}(\.\d{1,9})?%", text):
        return Fraction(text[:-1]) / 100
    if re.fullmatch(r"-?\d{1,19}", text) and abs(int(text)) < 2**63:
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is no time or share below 100%. Write {EXAMPLE}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def check_cuts(timeline: list[str]) -> None:
    if len(timeline) < 3 or len(timeline) % 2 == 0:
        raise ValueError(f"give splits with a cut between each two, as in {EXAMPLE}")
    for one, other in itertools.pairwise(map(cut_of, timeline[1::2])):
        if type(one) is not type(other) or one >= other:  # type: ignore[operator]
            raise ValueError("give cuts of one kind, each later than the one before")
