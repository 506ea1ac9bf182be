"""Name a list's columns, find those that hold ids, and say why."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphpipe.errors import InputError
from graphpipe.importing import directions
from graphpipe.importing.directions import plain
from graphpipe.importing.options import ImportOptions

_UNNAMED = re.compile(r"|unnamed_\d+(_\d+)?|index_level_\d+")
"""With what pandas calls its index after a round trip."""
_NEO4J_ID = re.compile(r".*:id(\(.*\))?", re.I)


class Choice(NamedTuple):
    positions: dict[str, int]
    """Of `src` and `dst`, or of `id`."""
    reason: str


@dataclass(frozen=True)
class Naming:
    names: list[str]
    """The table's, in the file's order."""
    left_out: list[str]
    notes: list[str]


def roles(options: ImportOptions) -> list[str]:
    return ["id"] if options.vertices or options.id else ["src", "dst"]


def id_columns(names: Sequence[str]) -> list[str]:
    return ["src", "dst"] if {"src", "dst"} <= set(names) else ["id"]


def named_ids(given: Sequence[str], options: ImportOptions) -> Choice | None:
    """Find the ids by the columns' names alone. None if these tell nothing, or too much."""
    names = [plain(name) for name in given]
    flags = {role: getattr(options, role) for role in roles(options)}
    if asked := {role: plain(name) for role, name in flags.items() if name}:
        return _asked_for(given, asked) if set(asked.values()) <= set(names) else None
    if "src" in flags and (pairs := directions.pairs(given)):
        if len(pairs) > 1 or not pairs[0].is_sure:
            return None
        return Choice({"src": pairs[0].src, "dst": pairs[0].dst}, "their names say so")
    keys = [n for n, name in enumerate(given) if _NEO4J_ID.fullmatch(name)]
    if keys := keys or [n for n, name in enumerate(names) if name == "id"]:
        no_pair = ", and no two names say a direction" * ("src" in flags)
        return Choice({"id": keys[0]}, f"its name says so{no_pair}")
    return None


def _asked_for(given: Sequence[str], asked: dict[str, str]) -> Choice | None:
    names = [plain(name) for name in given]
    found = {role: names.index(name) for role, name in asked.items()}
    reason = " and ".join(f"--{role}" for role in asked) + (
        " say so" if asked.keys() > {"src"} else " says so"
    )
    if len(found) == 1 and "id" not in found:
        lacking = "dst" if "src" in found else "src"
        free = [n for n, name in enumerate(names) if n not in found.values() and _is_named(name)]
        usual = [names.index(name) for name in directions.usual(lacking) if name in names]
        marked = [n for n in free if directions.role_of(given[n]) == lacking]
        if len(others := [n for n in usual if n in free][:1] or marked or free) != 1:
            return None
        found[lacking], reason = others[0], f"{reason}, and the names tell the other"
    return Choice(found, reason)


def _is_named(name: str) -> bool:
    return not _UNNAMED.fullmatch(plain(name))


def _are_integers(values: Sequence[str]) -> bool:
    return all(re.fullmatch("[0-9]{1,18}", value) for value in values)


def counts_rows(values: Sequence[str]) -> bool:
    """A filtered frame's row numbers have gaps, and those of a later part start anywhere."""
    if not _are_integers(values):
        return False
    steps = {int(b) - int(a) for a, b in itertools.pairwise(values)}
    return not values or steps == {1} or (int(values[0]) <= 1 and min(steps, default=1) > 0)


def _placed_ids(
    given: Sequence[str], columns: Sequence[Sequence[str]], options: ImportOptions
) -> Choice | None:
    """Go by position, where no name or other column speaks against it."""
    wanted, named = roles(options), [n for n, name in enumerate(given) if _is_named(name)]
    free = [n for n, own in enumerate(columns) if n in named or any(own) or not own]
    reason = "they come first" if len(wanted) == 2 else "it comes first"
    if named and (leading := [n for n in free if n < named[0]]):
        numbered = [n for n in leading if counts_rows(columns[n])]
        if len(wanted) == len(named) == 2 and numbered == leading:
            free, reason = named, f"{reason} after the row numbers"
        elif numbered or len(wanted) == len(named) == 2:
            return None
    if len(named) > len(wanted) or len(free) < len(wanted):
        return None
    found, said = free[: len(wanted)], [directions.role_of(given[n]) for n in free[:2]]
    if len(wanted) == 2 and any(said):
        if said[0] == said[1]:
            return None
        found, reason = (
            found[:: -1 if said[0] == "dst" or said[1] == "src" else 1],
            "a name says so",
        )
    return Choice(dict(zip(wanted, found, strict=True)), reason)


def name_columns(
    file: object, header: Sequence[str], columns: Sequence[Sequence[str]], options: ImportOptions
) -> Naming:
    """`header` has the file's names, or empty ones. `columns` has any first values of each."""
    if len(given := options.columns or header) != len(header):
        raise InputError(f"--columns has {len(given)} names, and {file} has {len(header)} columns.")
    labels = [name if plain(name) else f"column_{n}" for n, name in enumerate(given, 1)]
    names, asked = [plain(label) for label in labels], options.src or options.dst or options.id
    choice = named_ids(labels if asked else given, options)
    if not (choice := choice or (None if asked else _placed_ids(given, columns, options))):
        raise InputError(
            f"The columns of {file} are {', '.join(names)}. Choose among them with "
            "--src and --dst, or for a vertex list with --id."
        )
    if len(set(choice.positions.values())) < len(choice.positions):
        raise InputError("--src and --dst name the same column.")
    notes, left_out = [_explained(choice, labels)], []
    first_named = next((n for n, name in enumerate(given) if _is_named(name)), 0)
    for n in sorted(set(range(first_named)) - set(choice.positions.values())):
        if columns[n] and _are_integers(columns[n]):
            left_out.append(names[n])
            notes.append(f"Column {n + 1} has no name and numbers the rows, so it is left out.")
    for role, position in choice.positions.items():
        names[position] = role
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{file} would have {twice[0]} twice. Rename with --columns.")
    return Naming(names, left_out, notes)


def _explained(choice: Choice, labels: Sequence[str]) -> str:
    words = {role: f"{labels[n]} (column {n + 1})" for role, n in choice.positions.items()}
    if "id" in words:
        return (
            f"This is a vertex list, and the id is {words['id']}: {choice.reason}. "
            "For edges, pass --src and --dst."
        )
    return f"The source is {words['src']} and the target is {words['dst']}: {choice.reason}."
