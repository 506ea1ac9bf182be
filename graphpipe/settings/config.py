"""Read settings from YAML and arguments, and say plainly what is wrong with them."""

import difflib
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from graphpipe.errors import InputError
from graphpipe.settings.models import PLAIN_EDGES, PLAIN_NODES, EdgeSource, NodeSource, Settings
from graphpipe.settings.yaml_text import read_yaml

M = TypeVar("M", bound=BaseModel)


def _read_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write lines such as 'parts: 8'.")
    values = {str(key).replace("-", "_"): value for key, value in content.items()}
    if len(values) < len(content):
        raise InputError(f"{path} sets something twice, once with '-' and once with '_'.")
    return values


def overlaid(
    arguments: Mapping[str, Any], config: str | os.PathLike[str] | None = None, **defaults: Any
) -> dict[str, Any]:
    """Arguments win over the file, and that over `defaults`. `None` means not given."""
    layers = [defaults, _read_config(config) if config else {}, arguments]
    return {key: value for layer in layers for key, value in layer.items() if value is not None}


def load_settings(
    arguments: Mapping[str, Any], config: str | os.PathLike[str] | None = None, **defaults: Any
) -> Settings:
    values = overlaid(arguments, config, **defaults)
    if keyed := _foreign_keys(values):
        values["edges"] = [*values.get("edges", []), *keyed]
    shorthand = _expand_shorthand(values)
    if values.get("landmarks") and values.get("analytics") is defaults.get("analytics"):
        values["analytics"] = [*defaults.get("analytics", []), "distances"]
    settings = validated(Settings, values, shorthand)
    if "method" not in values and any(n.assignment is not None for n in settings.nodes.values()):
        return settings.model_copy(update={"method": "assignment"})
    return settings


def validated(
    model: type[M], values: Mapping[str, Any], shorthand: Mapping[tuple[Any, ...], str] = {}
) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [_explain(problem, shorthand) for problem in error.errors()]
        raise InputError("\n".join(problems)) from None


def _foreign_keys(values: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Each is an edge type, with a reverse and its row's time. A null key gives no edge."""
    nodes, edges = values.get("nodes"), []
    for name, entry in nodes.items() if isinstance(nodes, dict) else ():
        if not (isinstance(entry, dict) and entry.get("foreign_keys")):
            continue
        node = validated(_Nodes, {"nodes": {name: entry}}).nodes[name]
        if node.table is None or not isinstance(values.get("edges", []), list | tuple):
            raise InputError(f"The foreign keys of {name} need its table, and edges as a list.")
        of_rows = {key: getattr(node, key) for key in ("table", "version", "time", "time_unit")}
        for column, target in node.foreign_keys.items():
            where = f"`{column}` IS NOT NULL" + (f" AND ({node.where}\n)" if node.where else "")
            own = {"type": [name, column, target], "reverse": f"rev_{column}", "where": where}
            edges.append(of_rows | own | {"src": node.id, "dst": column})
    return edges


class _Nodes(BaseModel):
    nodes: dict[str, NodeSource]


def _expand_shorthand(values: dict[str, Any]) -> dict[tuple[Any, ...], str]:
    """Fold a plain graph's settings into `edges` and `nodes`, and return where each went."""
    if "edges" not in values:
        raise InputError("No edges are given. Pass --edges TABLE, or list them in --config.")
    shorthand: dict[tuple[Any, ...], str] = {}
    typed = isinstance(values["edges"], list | tuple)
    edge_keys = [key for key in PLAIN_EDGES if key in values and not (typed and key == "edges")]
    if typed and edge_keys:
        raise InputError(
            f"{edge_keys[0]} is for a single edge table. Set it in each entry of edges."
        )
    if not typed:
        values["edges"] = [{PLAIN_EDGES[key][0]: values.pop(key) for key in edge_keys}]
        shorthand |= {("edges", 0, PLAIN_EDGES[key][0]): key for key in edge_keys}
    if node_keys := [key for key in PLAIN_NODES if key in values]:
        nodes = values.get("nodes", {})
        if not isinstance(nodes, dict):
            raise InputError("Bad nodes: give a mapping from each node type to its settings.")
        if set(nodes) - {"node"}:
            raise InputError(f"{node_keys[0]} is for a plain graph. Set it in each entry of nodes.")
        if not isinstance(entry := nodes.get("node") or {}, dict):
            raise InputError("Bad nodes.node: give a mapping, such as {table: lake/vertices}.")
        values["nodes"] = {
            "node": entry | {PLAIN_NODES[key][0]: values.pop(key) for key in node_keys}
        }
        shorthand |= {("nodes", "node", PLAIN_NODES[key][0]): key for key in node_keys}
    return shorthand


def _explain(problem: Mapping[str, Any], shorthand: Mapping[tuple[Any, ...], str]) -> str:
    place = problem["loc"]
    name = shorthand.get(place[:3]) or ".".join(str(key) for key in place if key != "[key]")
    if problem["type"] == "missing":
        flag = f" Pass --{name.replace('_', '-')}." if len(place) == 1 else ""
        return f"The setting {name} is missing.{flag}"
    if problem["type"] == "extra_forbidden":
        known = [*Settings.model_fields, *PLAIN_EDGES, *PLAIN_NODES]
        if len(place) > 1:
            known = list((EdgeSource if place[0] == "edges" else NodeSource).model_fields)
        close = difflib.get_close_matches(str(place[-1]).lower(), known, 1)
        hint = (
            f"Did you mean {close[0]}?" if close else f"There are: {', '.join(sorted(set(known)))}."
        )
        return f"There is no setting {name}. {hint}"
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    value = problem["input"]
    secret = "credentials" in reason
    shown = f" {value!r}" if isinstance(value, str | int | float) and not secret else ""
    return f"Bad {name or 'options'}{shown}: {reason}."
