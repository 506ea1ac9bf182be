"""Choose how much of the previous run's cut to look at again."""

from graphpipe.partitioner.incremental import Start
from graphpipe.settings.models import Settings
from graphpipe.stages.degrees.degrees import Merged
from graphpipe.stages.ids.encode import Encoded

_SMALL = 0.1
"""After a change of up to this share of the edges, most vertices keep their parts unasked."""
_STALE = 0.3
"""After this much churn, a fresh cut is tried."""
_LEAST_UNKNOWN = 0.01
"""A change that was not read counts as this, or as that in the graph's size."""


def start_of(
    settings: Settings, encoded: Encoded, merged: Merged | None
) -> tuple[Start | None, float]:
    """Also return the *churn*: the share of edges that came or went since the last fresh cut."""
    if not (previous := encoded.previous) or not previous.is_a_start:
        return None, 0.0
    old, edges = previous.cut, encoded.totals[1]
    if old.cut_for != settings.cut_for:
        return None, 0.0
    changed = merged.added + merged.removed if merged else abs(edges - old.edges)
    share = max(changed / max(edges, old.edges, 1), 0 if merged else _LEAST_UNKNOWN)
    has_links = merged is not None and old.parts == settings.parts
    is_alike = (old.method, old.hub_degree) == (settings.method, str(settings.hub_degree))
    turn = old.edges + old.messages if has_links and is_alike and share <= _SMALL else None
    if (is_stale := old.churn + share > _STALE) and settings.cut_for == "sampling":
        return None, 0.0  # Messages could not tell which of the two cuts is better.
    start = Start(previous.offsets, has_links, turn, is_stale)
    return start, 0.0 if is_stale else old.churn + share
