"""Where a run stands among the published ones: by its cut's time first, and then by its own.

Readers go by `as_of` in the table `runs` alone. A refresh and a new cut that overlap in time would
be out of order there, so the one that is published second gets the moment next to the other's.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from graphpipe.format.manifest import Manifest, find_manifest
from graphpipe.settings.recorded import cut_of
from graphpipe.storage.location import Location

_TICK = timedelta(microseconds=1)


def standing(output: Location, run: Manifest, published: Sequence[Mapping[str, Any]]) -> datetime:
    """Return the `as_of` of the run's row."""
    key, is_refresh = _key(output, run), "refreshed" in run
    moment, below, above = key[-1], [], []
    for row in published:
        if row["as_of"] >= key[0] and (other := find_manifest(output, row["run_id"])):
            same_cut = cut_of(other)["run_id"] == cut_of(run)["run_id"]
            compared = slice(-1 if same_cut else 0, None)
            theirs = _key(output, other)[compared]
            below += [row["as_of"]] * (theirs < key[compared])
            above += [row["as_of"]] * (theirs > key[compared])
    if below and moment < max(below):
        moment = max(below) + _TICK
    if above and (moment > min(above) or (is_refresh and moment == min(above))):
        moment = min(above) - _TICK
    return moment


def _key(output: Location, run: Manifest) -> list[datetime]:
    cut = cut_of(run)
    if "as_of" not in cut:
        made = find_manifest(output, cut["run_id"]) or run
        cut = {"as_of": made["as_of"], "completed_at": made["completed_at"]}
    return [*map(datetime.fromisoformat, (cut["as_of"], cut["completed_at"], run["as_of"]))]
