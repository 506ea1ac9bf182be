"""Describe a finished run."""

import dataclasses
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import cast

from graphpipe.format.attributes import TRAIN
from graphpipe.format.layout import part_name
from graphpipe.format.manifest import (
    EdgeEntry,
    FileRecords,
    Manifest,
    Metrics,
    NodeEntry,
    version_for,
)
from graphpipe.format.metrics import imbalance
from graphpipe.partitioner.goal import Goal
from graphpipe.pipeline import identity
from graphpipe.pipeline.opening import Opened
from graphpipe.pipeline.refreshing import Refresh, Rewritten
from graphpipe.pipeline.stages import Cut
from graphpipe.settings.schema import Schema
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.encode import Encoded
from graphpipe.stages.inputs.overlaps import same_rows
from graphpipe.stages.refresh.matching import Match
from graphpipe.stages.shards.writer import Shards
from graphpipe.version import __version__

_NOUNS = {"vertices": "vertices", "edges": "stored edges"}


@dataclasses.dataclass(frozen=True)
class Built:
    """What the stages have made."""

    schema: Schema
    degrees: Degrees
    nodes: Mapping[str, NodeAttributes]
    encoded: Encoded
    goal: Goal
    cut: Cut
    shards: Shards
    moves: dict[str, int] | None


def _identity(run: Opened, seconds: Mapping[str, float]) -> Manifest:
    sources = {key: dataclasses.asdict(pin) for key, pin in run.inputs.pins.items()}
    for key, value in run.inputs.hashes.items():
        sources.setdefault(key, {})["rows_hash"] = value
    for name, unused in run.unused.items():
        if unused and (key := f"nodes/{name}") in sources:
            sources[key]["unused"] = unused
    return {  # type: ignore[typeddict-item]
        "run_id": run.run_id,
        "graphpipe_version": __version__,
        "fingerprint": run.fingerprints["fingerprint"],
        "fresh_fingerprint": run.fingerprints["fresh_fingerprint"],
        "statistics_fingerprint": run.fingerprints["statistics_fingerprint"],
        "as_of": run.attempt.as_of.isoformat(),
        "completed_at": datetime.now(UTC).isoformat(),
        "settings": identity.resolved(run.settings, run.schema),
        "inputs": sources,
        "previous": run.attempt.previous,
        "stage_seconds": dict(seconds),
    }


def describe_shards(
    schema: Schema,
    id_types: Mapping[str, str],
    nodes: Mapping[str, NodeAttributes],
    encoded: Encoded,
    shards: Shards,
) -> Manifest:
    """Return as much of a manifest as it takes to read them."""
    offsets, edges = (
        dict(zip(nodes, shards.offsets.tolist(), strict=True)),
        _edge_types(encoded, schema),
    )
    entries = {
        name: _node_entry(node, offsets[name], id_types[name]) for name, node in nodes.items()
    }
    return {
        "format_version": version_for(entries, edges),
        "run_id": "",
        "parts": len(shards.files),
        "direction": "in" if schema.direction == "in" else "out",
        "node_types": entries,
        "edge_types": edges,
        "files": _files(shards.files),
    }


def describe(run: Opened, built: Built, seconds: Mapping[str, float]) -> Manifest:
    owners, shards = built.cut.owners, built.shards
    levels = [{"vertices": vertices, "cut_share": share} for vertices, share in owners.levels]
    stored = describe_shards(run.schema, run.inputs.id_types, built.nodes, built.encoded, shards)
    for name, others in same_rows(run.schema, run.inputs.pins).items():
        stored["edge_types"][name]["same_rows_as"] = others
    head = _identity(run, seconds)
    head["settings"]["balance"] = _balanced(built)
    return {
        **stored,
        **head,
        "hash_cut": built.cut.hash_cut,
        "dropped_edges": sum(frame.rows for frame in built.degrees.staged.dropped),
        "moves": built.moves,
        "convergence": {"levels": levels, "messages": list(owners.messages)},
        "warnings": _warnings(run, built),
        "hub_degree": built.encoded.handles.hub_degree,
        "metrics": _metrics(shards, built.cut.passes, built.encoded.graph.blocks),
    }


def _balanced(built: Built) -> list[str]:
    schema, is_relaxed = built.schema, built.cut.owners.is_relaxed
    return [name for name in schema.balance if not (is_relaxed and schema.is_optional(name))]


def describe_refreshed(
    run: Opened,
    refresh: Refresh,
    matches: Mapping[str, Match],
    nodes: Mapping[str, NodeAttributes],
    written: Rewritten,
    seconds: Mapping[str, float],
) -> Manifest:
    """What is of the cut stays as it was."""
    base, head = refresh.base, _identity(run, seconds)
    entries = dict(base["node_types"])
    for name, node in nodes.items():
        old = base["node_types"][name]
        entries[name] = _node_entry(node, old["offsets"], old["id_type"])
        entries[name]["features"] |= {score: old["features"][score] for score in refresh.scores}
    warnings = [warning for node in nodes.values() for warning in node.warnings]
    uneven, most = imbalance(written.training), 1 + run.settings.imbalance
    if uneven > max(most, base["metrics"].get("train_imbalance", 1)):
        warnings.append(
            f"The fullest part has {uneven:.3f} times the mean of train vertices, above {most:g}. "
            "A refresh moves no vertex; `graphpipe partition --previous` balances them again."
        )
    of_cut = {key: pin for key, pin in base["inputs"].items() if not key.startswith("nodes/")}
    unknown, kept = (sum(m.count(kind) for m in matches.values()) for kind in ("unknown", "lost"))
    return {
        **cast(Manifest, {k: v for k, v in base.items() if k not in ("report", "checksum")}),
        **head,
        "format_version": version_for(entries, base["edge_types"]),
        "inputs": of_cut | head["inputs"],
        "refreshed": {"unknown_rows": unknown, "kept_vertices": kept},
        "moves": None,
        "warnings": warnings,
        "node_types": entries,
        "metrics": {**base["metrics"], "train_imbalance": uneven},
        "files": _files(written.files),
    }


def _files(by_part: list[FileRecords]) -> dict[str, FileRecords]:
    return {part_name(n): dict(sorted(files.items())) for n, files in enumerate(by_part)}


def _node_entry(node: NodeAttributes, offsets: list[int], id_type: str) -> NodeEntry:
    return {
        **node.stored.describe(offsets[-1]),
        "offsets": offsets,
        "id_type": id_type,
        "label": node.stored.describe_label(),
    }


def _edge_types(encoded: Encoded, schema: Schema) -> dict[str, EdgeEntry]:
    entries: dict[str, EdgeEntry] = {}
    for edge, count in zip(schema.edge_types, encoded.graph.edge_counts, strict=True):
        attributes = encoded.edge_attributes[edge.name]
        entries[edge.name] = {
            "src": edge.src,
            "relation": edge.relation,
            "dst": edge.dst,
            **attributes.describe(count),
            "undirected": edge.undirected,
            "reverse_of": edge.reverse_of,
        }
        if label := attributes.describe_label():
            entries[edge.name]["label"] = label
        if attributes.times:
            entries[edge.name]["time"] = attributes.times.describe()
    return entries


def _metrics(shards: Shards, passes: int, blocks: int) -> Metrics:
    totals = {name: int(column.sum()) for name, column in shards.parts.items()}
    flows = shards.parts["messages_sent"], shards.parts["messages_received"]
    return {
        "vertices": totals["vertices"],
        "edges": totals["edges"],
        "hubs": totals["hubs"],
        "cut_edges": totals["cut_edges"],
        "messages": totals["messages"],
        "vertex_imbalance": imbalance(shards.parts["vertices"]),
        "edge_imbalance": imbalance(shards.parts["edges"]),
        "train_imbalance": imbalance(shards.parts[TRAIN]),
        "passes": passes,
        "max_part_messages": int(max(flow.max() for flow in flows)),
        "blocks": blocks,
    }


def _warnings(run: Opened, built: Built) -> list[str]:
    warnings = [*built.degrees.staged.warnings, *built.encoded.warnings]
    warnings += [warning for node in built.nodes.values() for warning in node.warnings]
    (edges, vertex), heaviest = built.cut.owners.heaviest, None
    if edges > built.goal.limits[1]:
        heaviest = built.encoded.handles.name_vertex(run.work, vertex), edges
    warnings += _of_balance(built, run.settings.method, heaviest)
    if (previous := built.encoded.previous) and not previous.is_a_start:
        warnings.append(
            f"Only {previous.known:,} of the vertices are in the run {previous.run_id}, so this "
            "run started afresh."
        )
    return warnings


def _of_balance(built: Built, method: str, heaviest: tuple[str, int] | None) -> list[str]:
    """Say which balanced quantities exceed `--imbalance`, and why.

    `heaviest` names the vertex that keeps the most edges, if they alone overfill a part.
    """
    warnings, schema, goal, balanced = [], built.schema, built.goal, _balanced(built)
    for name, limit in zip(schema.quantities, goal.limits, strict=True):
        loads = built.shards.loads(schema, name)
        if name not in balanced or imbalance(loads) <= 1 + goal.imbalance + 1e-12:
            continue
        if loads.max() <= limit:
            cause = f"{loads.sum():,} cannot be shared more evenly among {goal.parts:,} parts."
        elif method != "label-propagation":
            cause = f"The method {method} does not hold parts to a limit."
        elif name == "edges" and heaviest:
            remedy = "Lower --hub-degree" if goal.split_hubs else "Pass --hub-degree auto"
            cause = (
                f"Balance is impossible: the hub {heaviest[0]} alone keeps {heaviest[1]:,} edges, "
                f"and a part's limit is {limit:,}. {remedy}, or lower --parts."
            )
        else:
            cause = "No move of a whole vertex improves it. Lower --parts or --hub-degree."
        warnings.append(
            f"The fullest part has {imbalance(loads):.3f} times the mean of "
            f"{_NOUNS.get(name, f'{name} vertices')}, above {1 + goal.imbalance:g}. {cause}"
        )
    return warnings
