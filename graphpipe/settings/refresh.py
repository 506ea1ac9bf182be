"""The settings of `graphpipe refresh`: an earlier run's own, and what is given anew."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphpipe.errors import InputError
from graphpipe.format.manifest import Manifest
from graphpipe.settings.affects import Affects, affecting
from graphpipe.settings.config import validated
from graphpipe.settings.models import ANALYTICS, OF_THE_CUT, OWNERS, PLAIN_NODES, RefreshSettings
from graphpipe.settings.recorded import cut_of, recorded_settings


def refresh_settings(
    run: Manifest, output: str, start: str, given: Mapping[str, Any]
) -> RefreshSettings:
    """`start` is how the `run` was named: by its id, or as `latest`."""
    nodes = {name: _recorded(run, name) for name in run["node_types"]}
    changes, shorthand = _node_changes(list(nodes), given)
    for name, change in changes.items():
        nodes[name] |= {key: value for key, value in change.items() if key not in OWNERS}
    passing = affecting(RefreshSettings, Affects.COMMAND)
    values = {key: value for key, value in recorded_settings(run).items() if key not in passing}
    values |= {k: v for k, v in given.items() if k not in OF_THE_CUT and k not in PLAIN_NODES}
    values |= {"cut": cut_of(run), "nodes": nodes, "output": output, "previous": start}
    settings = validated(RefreshSettings, values, shorthand)
    scores = [ANALYTICS[name] for name in settings.analytics]
    for name, node in settings.nodes.items():
        if node.table == "<DataFrame>":
            raise InputError(
                f"The run {run['run_id']} took its {name} vertices from a DataFrame. Name a table "
                "in --vertices or --config."
            )
        before = run["settings"]["nodes"][name].get("transforms") or {}
        steps = node.transforms
        if "transforms" not in changes.get(name, {}):  # Those of columns that are left out go too.
            steps = {key: chosen for key, chosen in steps.items() if key in (node.features or [])}
        elif changed := [key for key in scores if key in steps and steps[key] != before.get(key)]:
            raise InputError(f"{changed[0]} is carried over as it is. Leave out its transform.")
        steps = steps | {key: before[key] for key in scores if key in before}
        settings.nodes[name] = node.model_copy(update={"transforms": steps})
    return settings


def _recorded(run: Manifest, name: str) -> dict[str, Any]:
    """The table is read as it is now, and a path does not depend on the working directory."""
    source, read = run["settings"]["nodes"][name], run["inputs"].get(f"nodes/{name}", {})
    unused = dict.fromkeys(read.get("unused", []), "")
    return {**source, **unused, "version": None, "table": read.get("table", source["table"])}


def _node_changes(
    types: list[str], given: Mapping[str, Any]
) -> tuple[dict[str, dict[str, Any]], dict[tuple[Any, ...], str]]:
    """Also return where each key of a plain graph's shorthand went."""
    nodes = given.get("nodes", {})
    if not isinstance(nodes, dict) or not all(isinstance(n or {}, dict) for n in nodes.values()):
        raise InputError("Bad nodes: give a mapping from each node type to its settings.")
    if unknown := [name for name in nodes if name not in types]:
        raise InputError(f"The run has no node type {unknown[0]!r}. It has {', '.join(types)}.")
    keys = [key for key in PLAIN_NODES if key in given and key not in OF_THE_CUT]
    if keys and len(types) > 1:
        raise InputError(f"{keys[0]} is for one node type. Set it in each entry of nodes.")
    changes = {name: dict(entry or {}) for name, entry in nodes.items()}
    for key in keys:
        changes.setdefault(types[0], {})[PLAIN_NODES[key][0]] = given[key]
    return changes, {("nodes", types[0], PLAIN_NODES[key][0]): key for key in keys}
