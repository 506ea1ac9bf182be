"""Name a list's columns, find those that hold ids, and say why."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from graphpipe.errors import InputError
from graphpipe.format.names import ID_SPACE
from graphpipe.importing import directions
from graphpipe.importing.directions import plain
from graphpipe.importing.options import ImportOptions

_UNNAMED = re.compile(r"|unnamed_\d+(_\d+)?|index_level_\d+")
"""With what pandas calls its index after a round trip."""
_LABELLED = re.compile(
    r"(node|vertex)(_?id)?,(labels?|class|category|community|group|name|y)(,.*)?"
)
_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|1\d{9}(\d{3}|\.\d+)?")
Choice = tuple[dict[str, int], str]
"""The positions of `src` and `dst`, or of `id`, and the reason."""


class Naming(NamedTuple):
    names: list[str]
    """The table's, in the file's order."""
    left_out: list[str]
    notes: list[str]
    spaces: Mapping[str, str] = {}
    """Neo4j's id spaces, by column."""

    def schema(self, types: Mapping[str, pa.DataType]) -> pa.Schema:
        marks = {name: {ID_SPACE: space} for name, space in self.spaces.items()}
        return pa.schema([pa.field(n, kind, metadata=marks.get(n)) for n, kind in types.items()])

    @property
    def ids(self) -> list[str]:
        return ["src", "dst"] if {"src", "dst"} <= set(self.names) else ["id"]


def are_integers(values: list[str]) -> bool:
    return all(re.fullmatch("[-+]?[0-9]+", value) for value in values)


def _is_named(name: str) -> bool:
    return not _UNNAMED.fullmatch(plain(name))


def named_ids(given: list[str], options: ImportOptions) -> Choice | None:
    """Find the ids by the columns' names alone. None if these tell nothing, or too much."""
    names, roles = [plain(name) for name in given], options.roles
    if asked := {role: plain(name) for role in roles if (name := getattr(options, role))}:
        found = {role: names.index(name) for role, name in asked.items() if name in names}
        for role in set(roles) - set(asked):
            free = [
                n for n, name in enumerate(names) if _is_named(name) and n not in found.values()
            ]
            others = [n for n in free if directions.role_of(given[n]) == role] or free
            found |= {role: others[0]} if len(others) == 1 else {}
        flags = " and ".join(f"--{role}" for role in asked)
        return (
            (found, f"{flags} say{'s' * (len(asked) == 1)} so")
            if len(found) == len(roles)
            else None
        )
    if "src" in roles and (pairs := directions.pairs(given)):
        is_sure = len(pairs) == 1 and pairs[0].is_sure
        return (
            ({"src": pairs[0].src, "dst": pairs[0].dst}, "their names say so") if is_sure else None
        )
    keys = [n for n, name in enumerate(given) if re.fullmatch(r".*:id(\(.*\))?", name, re.I)]
    keys += [n for n, name in enumerate(names) if name == "id"]
    if keys := keys + [0] * bool(_LABELLED.fullmatch(",".join(names))):
        no_pair = ", and no two names say a direction" * ("src" in roles)
        return {"id": keys[0]}, f"its name says so{no_pair}"
    return None


def _counts_rows(values: list[str]) -> bool:
    """A filtered frame's row numbers have gaps, and those of a later part start anywhere."""
    numbers = [int(value) for value in values if re.fullmatch("[0-9]{1,18}", value)]
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    rise = not numbers or steps == {1} or (numbers[0] <= 1 and min(steps, default=1) > 0)
    return rise and len(numbers) == len(values)


def _unnamed_ends(free: list[int], columns: list[list[str]]) -> Choice | None:
    """The first two are the ends, unless one seems to be a time or a relation."""
    sharing = [
        p for p in itertools.combinations(free[:4], 2) if {*columns[p[0]]} & {*columns[p[1]]}
    ]
    first, second, third = free[:3]
    times = [all(map(_TIME.fullmatch, columns[n])) for n in (first, second)]
    words = [not any(re.match(r"[-+.]?\d", value) for value in columns[n]) for n in (second, third)]
    has_time = times[0] != times[1] and (
        sharing or not are_integers(columns[first] + columns[second])
    )
    has_relation = words[0] and (words[1] or (first, third) in sharing)
    if (first, second) in sharing or not (has_time or has_relation):
        return {"src": first, "dst": second}, "they come first"
    if len(sharing) != 1:
        return None
    return {"src": sharing[0][0], "dst": sharing[0][1]}, "they alone share values"


def _placed_ids(given: list[str], columns: list[list[str]], roles: list[str]) -> Choice | None:
    """Go by position, where no name or other column speaks against it."""
    named = [n for n, name in enumerate(given) if _is_named(name)]
    free = [n for n, values in enumerate(columns) if n in named or any(values) or not values]
    if named and (leading := [n for n in free if n < named[0]]):
        numbered = [n for n in leading if _counts_rows(columns[n])]
        if len(roles) == len(named) == 2 and numbered == leading:
            free = named
        elif numbered or len(roles) == len(named) == 2:
            return None
    if roles == ["id"]:
        return {"id": free[0]}, "it comes first"
    if len(named) > 2 or len(free) < 2:
        return None
    if len(free) > 2 and not named:
        return _unnamed_ends(free, columns)
    if not any(said := [directions.role_of(given[n]) for n in free[:2]]):
        return {"src": free[0], "dst": free[1]}, "they come first"
    src, dst = free[1::-1] if said[0] == "dst" or said[1] == "src" else free[:2]
    return None if said[0] == said[1] else ({"src": src, "dst": dst}, "a name says so")


def name_columns(
    file: object, header: list[str], columns: list[list[str]], options: ImportOptions
) -> Naming:
    """`header` has the file's names, or empty ones. `columns` has any first values of each."""
    if len(given := options.columns or header) != len(header):
        raise InputError(f"--columns has {len(given)} names, and {file} has {len(header)} columns.")
    labels = [name if plain(name) else f"column_{n}" for n, name in enumerate(given, 1)]
    names, asked = [plain(label) for label in labels], options.src or options.dst or options.id
    choice = named_ids(labels if asked else given, options)
    if not (choice := choice or (None if asked else _placed_ids(given, columns, options.roles))):
        raise InputError(
            f"The columns of {file} are {', '.join(names)}. Choose among them with "
            "--src and --dst, or for a vertex list with --id."
        )
    positions, notes, left_out = choice[0], _explained(*choice, labels), []
    if len(set(positions.values())) < len(positions):
        raise InputError("--src and --dst name the same column.")
    for n in range(next((n for n, name in enumerate(given) if _is_named(name)), 0)):
        if n not in positions.values() and columns[n] and are_integers(columns[n]):
            left_out.append(names[n])
            notes.append(f"Column {n + 1} has no name and numbers the rows, so it is left out.")
    if (
        not (any(given) or asked)
        and len(columns) > 2
        and columns[0][2:]
        and _counts_rows(columns[0])
    ):
        notes.append(
            "If the first column only numbers the rows, pass --src column_2 --dst column_3."
        )
    for role, position in positions.items():
        names[position] = role
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{file} would have {twice[0]} twice. Rename with --columns.")
    marked = {role: re.search(r"(?i)_ID\((.+?)\)", labels[n]) for role, n in positions.items()}
    spaces = {role: plain(mark[1]) for role, mark in marked.items() if mark}
    if len(set(spaces.values())) == 2:
        src, dst = spaces["src"], spaces["dst"]
        notes.append(
            f"{src} and {dst} have ids of their own. Give these settings in a --config file:\n"
            f"nodes: {{{src}: {{}}, {dst}: {{}}}}\n"
            f"edges:\n  - {{type: [{src}, to, {dst}], table: {json.dumps(options.table)}}}"
        )
    return Naming(names, left_out, notes, spaces)


def _explained(positions: dict[str, int], reason: str, labels: list[str]) -> list[str]:
    words = {role: f"{labels[n]} (column {n + 1})" for role, n in positions.items()}
    if "id" in words:
        hint = "For edges, pass --src and --dst."
        return [f"This is a vertex list, and the id is {words['id']}: {reason}. {hint}"]
    return [f"The source is {words['src']} and the target is {words['dst']}: {reason}."]
