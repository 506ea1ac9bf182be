"""Name a list's columns, and find those that hold ids."""

import re
from collections import Counter

from graphpipe.errors import InputError
from graphpipe.importing.options import ImportOptions

_PAIRS = [
    *[("src", "dst"), ("source", "target"), ("source", "destination"), ("src", "dest")],
    *[("from", "to"), ("fromnodeid", "tonodeid"), ("src_id", "dst_id"), ("source_id", "target_id")],
]


def plain(name: str) -> str:
    """Return a name that Delta accepts, in lower case."""
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def named_ids(names: list[str], options: ImportOptions) -> dict[str, int] | None:
    """Return the positions of `src` and `dst`, or of `id`, if these names tell them."""
    names = [plain(name) for name in names]
    choices: list[dict[str, str]] = [{"id": options.id or "id"}]
    if not (options.vertices or options.id):
        pairs = [{"src": options.src or s, "dst": options.dst or d} for s, d in _PAIRS]
        choices = pairs if options.src or options.dst else pairs + choices
    for choice in choices:
        if all(plain(name) in names for name in choice.values()):
            return {role: names.index(plain(name)) for role, name in choice.items()}
    return None


def leading_ids(options: ImportOptions) -> dict[str, int]:
    return {"id": 0} if options.vertices or options.id else {"src": 0, "dst": 1}


def name_columns(given: list[str] | None, width: int, options: ImportOptions) -> list[str]:
    """Return the table's name for each of the file's columns. `given` are the file's own."""
    given = options.columns or given
    if given and len(given) != width:
        raise InputError(
            f"--columns has {len(given)} names, and {options.file} has {width} columns."
        )
    names = [plain(n) or f"column_{i}" for i, n in enumerate(given or [""] * width, 1)]
    if (ids := named_ids(names, options)) is None:
        ids, chosen = leading_ids(options), options.src or options.dst or options.id
        if chosen or width < len(ids) or (given and sum(map(bool, given)) > len(ids)):
            raise InputError(
                f"The columns of {options.file} are {', '.join(names)}. Choose among them with "
                "--src and --dst, or for a vertex list with --id."
            )
    if len(set(ids.values())) < len(ids):
        raise InputError("--src and --dst name the same column.")
    for role, position in ids.items():
        names[position] = role
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{options.file} would have {twice[0]} twice. Rename with --columns.")
    return names


def id_columns(names: list[str]) -> list[str]:
    return ["src", "dst"] if {"src", "dst"} <= set(names) else ["id"]
