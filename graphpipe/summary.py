"""The closing summary."""

import shlex
from dataclasses import dataclass

from graphpipe.shards.layout import Manifest, run_folder
from graphpipe.storage import Location


@dataclass(frozen=True)
class Outcome:
    output: Location
    manifest: Manifest
    seconds: dict[str, float]
    repeated: bool
    """The run was complete before this command."""
    latest: str | None
    """The latest run afterwards; None if this one was not to be published."""


def summary(outcome: Outcome) -> str:
    manifest, metrics = outcome.manifest, outcome.manifest["metrics"]
    run_id = manifest["run_id"]
    lines = [
        f"Run {run_id}: {metrics['vertices']:,} vertices and {metrics['edges']:,} edges in "
        f"{manifest['parts']:,} parts, with {metrics['hubs']:,} hubs",
        f"  {'':10}{'this run':>16}{'hash cut':>16}{'ratio':>8}",
    ]
    for key in ("messages", "cut_edges"):
        ours, theirs = metrics[key], manifest["hash_cut"][key]
        ratio = f"{ours / theirs:.3f}" if theirs else "-"
        lines.append(f"  {key.replace('_', ' '):10}{ours:>16,}{theirs:>16,}{ratio:>8}")
    times = ", ".join(f"{stage} {took:.1f}" for stage, took in outcome.seconds.items())
    lines += [
        f"  imbalance   vertices {metrics['vertex_imbalance']:.3f}, "
        f"edges {metrics['edge_imbalance']:.3f}",
        f"  seconds     {sum(outcome.seconds.values()):.1f}: {times}",
        f"  shards      {run_folder(outcome.output, run_id)}",
        f"  tables      {outcome.output / 'tables'}",
    ]
    if manifest["dropped_edges"]:
        lines.append(f"Dropped {manifest['dropped_edges']:,} edges; see tables/dropped_edges.")
    lines += [f"Warning: {warning}" for warning in manifest["warnings"]]
    if outcome.repeated:
        lines.append("This run was already complete, so nothing was recomputed.")
    return "\n".join([*lines, publication(outcome.output, run_id, outcome.latest)])


def publication(output: Location, run_id: str, latest: str | None) -> str:
    if latest is None:
        return f"To publish it: graphpipe publish {shlex.quote(str(output))} --run-id {run_id}"
    if latest == run_id:
        return f"Run {run_id} is published, and is LATEST."
    return f"Run {run_id} is published, but LATEST is {latest}, which stands for a later time."
