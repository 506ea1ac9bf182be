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
from graphpipe.pipeline import identity, stages
from graphpipe.pipeline.opening import Opened
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.refreshing import Refresh
from graphpipe.pipeline.running import Pipeline
from graphpipe.settings.schema import Schema
from graphpipe.stages.features.nodes import NodeAttributes
from graphpipe.stages.ids.encode import Encoded
from graphpipe.stages.inputs.overlaps import same_rows
from graphpipe.stages.shards.writer import Shards
from graphpipe.version import __version__

_BY_STATS = "`graphpipe stats` had done so, without --previous"
_NOUNS = {"vertices": "vertices", "edges": "stored edges"}


def _identity(run: Opened, progress: Progress) -> Manifest:
    sources = {key: dataclasses.asdict(pin) for key, pin in run.inputs.pins.items()}
    for key, kept in run.inputs.filters.items():
        sources[key] |= dataclasses.asdict(kept)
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
        "stage_seconds": dict(progress.seconds),
        "stage_costs": dict(progress.costs),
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
        "direction": "in" if schema.settings.direction == "in" else "out",
        "node_types": entries,
        "edge_types": edges,
        "files": _files(shards.files),
    }


def describe(run: Opened, job: Pipeline) -> Manifest:
    cut, shards, encoded = job[stages.partition], job[stages.shards], job[stages.ids]
    owners, nodes, staged = cut.owners, job[stages.features], job[stages.degrees].staged
    levels = [{"vertices": vertices, "cut_share": share} for vertices, share in owners.levels]
    stored = describe_shards(run.schema, run.inputs.id_types, nodes, encoded, shards)
    for name, others in same_rows(run.schema, run.inputs.pins).items():
        stored["edge_types"][name]["same_rows_as"] = others
    head, merged = _identity(run, job.progress), job[stages.degrees].merged
    head["settings"]["balance"] = _balanced(job)
    return {
        **stored,
        **head,
        "hash_cut": cut.hash_cut,
        "dropped_edges": sum(frame.rows for frame in staged.dropped),
        "moves": job[stages.tables],
        "change": {"added": merged.added, "removed": merged.removed} if merged else None,
        "read_everything": None if merged or not job.start else staged.why_all or _BY_STATS,
        "churn": cut.churn,
        "convergence": {"levels": levels, "messages": list(owners.messages)},
        "warnings": _warnings(run, job),
        "hub_degree": encoded.handles.hub_degree,
        "metrics": _metrics(shards, cut.passes, encoded.graph.blocks, staged.rows_read),
    }


def _balanced(job: Pipeline) -> list[str]:
    schema, is_relaxed = job.schema, job[stages.partition].owners.is_relaxed
    return [name for name in schema.balance if not (is_relaxed and schema.is_optional(name))]


def describe_refreshed(run: Opened, job: Refresh) -> Manifest:
    """What is of the cut stays as it was."""
    base, head = job.base, _identity(run, job.progress)
    matches, nodes, written = job[Refresh.match], job[Refresh.check], job[Refresh.shards]
    entries = dict(base["node_types"])
    for name, node in nodes.items():
        old = base["node_types"][name]
        entries[name] = _node_entry(node, old["offsets"], old["id_type"])
        entries[name]["features"] |= {score: old["features"][score] for score in job.scores}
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
        "change": None,
        "read_everything": None,
        "warnings": warnings,
        "node_types": entries,
        "metrics": {**base["metrics"], "train_imbalance": uneven, "rows_read": 0},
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
        if attributes.most_repeats > 1:
            entries[edge.name]["most_repeats"] = attributes.most_repeats
    return entries


def _metrics(shards: Shards, passes: int, blocks: int, rows_read: int) -> Metrics:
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
        "rows_read": rows_read,
    }


def _warnings(run: Opened, job: Pipeline) -> list[str]:
    warnings = [*job[stages.degrees].staged.warnings, *job[stages.ids].warnings]
    warnings += [warning for node in job[stages.features].values() for warning in node.warnings]
    (edges, vertex), heaviest = job[stages.partition].owners.heaviest, None
    if edges > stages.goal_of(job).limits[1]:
        heaviest = job[stages.ids].handles.name_vertex(run.work, vertex), edges
    warnings += _of_balance(job, run.settings.method, heaviest)
    if (previous := job[stages.ids].previous) and not previous.is_a_start:
        warnings.append(
            f"Only {previous.known:,} of the vertices are in the run {previous.run_id}, so this "
            "run started afresh."
        )
    return warnings


def _of_balance(job: Pipeline, method: str, heaviest: tuple[str, int] | None) -> list[str]:
    """Say which balanced quantities exceed `--imbalance`, and why.

    `heaviest` names the vertex that keeps the most edges, if they alone overfill a part.
    """
    warnings, schema, goal, balanced = [], job.schema, stages.goal_of(job), _balanced(job)
    for name, limit in zip(schema.quantities, goal.limits, strict=True):
        loads = job[stages.shards].loads(schema, name)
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
