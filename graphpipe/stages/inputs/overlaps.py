"""Edge types that are read from the same rows, so that one could give the other's edges away."""

import itertools
from collections.abc import Mapping

from graphpipe.errors import InputError
from graphpipe.settings.models import EdgeSource
from graphpipe.settings.schema import Schema
from graphpipe.stages.inputs.delta import Pin


def same_rows(schema: Schema, pins: Mapping[str, Pin]) -> dict[str, list[str]]:
    """Return, for each such type, the others. Two different filters count as other rows."""
    found: dict[str, list[str]] = {}
    for one, other in itertools.permutations(schema.sources, 2):
        is_one_table = _table(one, pins) == _table(other, pins) and _ends(one) == _ends(other)
        if is_one_table and (one.where == other.where or None in (one.where, other.where)):
            found.setdefault(one.name, []).append(other.name)
    return found


def check_splits_agree(schema: Schema, pins: Mapping[str, Pin]) -> None:
    sources = {source.name: source for source in schema.sources}
    for name, others in same_rows(schema, pins).items():
        for other in others:
            if not _hides_alike(sources[name], sources[other]):
                raise InputError(
                    f"{name} and {other} are read from the same rows and are not split alike, so "
                    "held-out edges of one would carry messages in the other. Give both the same "
                    "split or, for the opposite direction, declare one type with `reverse`."
                )


def _table(source: EdgeSource, pins: Mapping[str, Pin]) -> object:
    if pin := pins.get(f"edges/{source.name}"):
        return pin.table_id
    return source.table if isinstance(source.table, str) else id(source.table)


def _ends(source: EdgeSource) -> set[tuple[str, str]]:
    return {(source.type[0], source.src.lower()), (source.type[2], source.dst.lower())}


def _hides_alike(one: EdgeSource, other: EdgeSource) -> bool:
    """A split by time holds for both, if both have times."""
    is_half_timed = (one.time_split or other.time_split) and not (one.time and other.time)
    return (one.split or None) == (other.split or None) and not is_half_timed
