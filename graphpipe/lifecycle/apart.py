"""Keep an output's tables in a folder of their own. Each of the two names the other."""

import os
import uuid

from graphpipe.errors import InputError
from graphpipe.format import layout
from graphpipe.format.layout import Link
from graphpipe.lifecycle.turns import one_writer
from graphpipe.storage.location import Location
from graphpipe.storage.retries import refusing_misuse


def claim_tables(output: Location, given: str | None = None) -> Location:
    """Return the folder of the output's tables, once it is sure to be this output's alone.

    Two outputs in one folder would publish and prune each other's runs.
    """
    wanted = Location.parse(given) if given else None
    with refusing_misuse(f"Cannot use {output}", "Check its name and access."):
        link = Link.read(output / layout.TO_TABLES)
    if not link and wanted in (None, output / layout.TABLES):
        return output / layout.TABLES
    with one_writer(output):
        link, held = Link.read(output / layout.TO_TABLES), layout.tables_folder(output)
        folder = held if wanted is None or _is_same(wanted, held) else wanted
        back = Link.read(folder / layout.TO_OUTPUT)
        if link and back and back.token == link.token:
            _check_not_copied(output, folder, back)
            token = link.token
        elif folder == held and link:
            raise layout.tables_lost(output)
        else:
            _check_new(output, held, folder, back)
            token = uuid.uuid4().hex
        if back != Link(str(output), token):
            Link(str(output), token).write(folder / layout.TO_OUTPUT)
        if link != Link(str(folder), token):
            Link(str(folder), token).write(output / layout.TO_TABLES)
    return folder


def _is_same(one: Location, other: Location) -> bool:
    if one.root or other.root:
        return one.uri == other.uri
    return os.path.realpath(one.path) == os.path.realpath(other.path)


def _check_not_copied(output: Location, folder: Location, back: Link) -> None:
    """An output that has moved takes its tables along. A copy must not."""
    if not _is_same(owner := Location.parse(back.place), output):
        theirs = Link.read(owner / layout.TO_TABLES)
        if theirs and _is_same(Location.parse(theirs.place), folder):
            raise InputError(
                f"{output} is a copy of {owner}, whose tables are in {folder}. Copy those too, "
                "and name the copy in --tables."
            )


def _holds_tables(folder: Location) -> bool:
    return bool({*layout.Table, layout.ANALYTICS} & set(folder.names()))


def _check_new(output: Location, held: Location, folder: Location, back: Link | None) -> None:
    private = [output / name for name in layout.PRIVATE]
    if _is_same(folder, output) or any(f"{folder}/".startswith(f"{name}/") for name in private):
        raise InputError(f"{folder} is where the output's files go. Choose another --tables.")
    if _holds_tables(held) or layout.complete_run_ids(output):
        raise InputError(
            f"The tables of {output} are in {held}. Leave out --tables, or choose a new --output."
        )
    if _holds_tables(folder) or (back and not _is_same(Location.parse(back.place), output)):
        whose = f"the tables of {back.place}" if back else "other tables"
        raise InputError(f"{folder} holds {whose}. Give each output a --tables of its own.")
