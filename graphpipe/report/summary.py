"""The closing summary."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphpipe.format.layout import report_file, run_folder, tables_folder
from graphpipe.format.manifest import Manifest
from graphpipe.storage.location import Location

if TYPE_CHECKING:
    from graphpipe.stages.degrees.profile import Profile


@dataclass(frozen=True)
class Outcome:
    output: Location
    manifest: Manifest
    seconds: dict[str, float]
    repeated: bool
    """The run was complete before this command."""
    latest: str | None
    """The latest run afterwards; None if this one was not to be published."""
    left: list[Location]
    """What was found in the work folder, and is not ours."""
    catalog_schema: str | None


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
    if "max_part_messages" in metrics:
        lines.append(f"  {'busiest part':12}{metrics['max_part_messages']:>14,}")
    lines += [
        f"  imbalance   vertices {metrics['vertex_imbalance']:.3f}, "
        f"edges {metrics['edge_imbalance']:.3f}",
        f"  seconds     {sum(outcome.seconds.values()):.1f}: {times}",
        f"  shards      {run_folder(outcome.output, run_id)}",
        f"  tables      {tables_folder(outcome.output)}",
        f"  report      {report_file(outcome.output, run_id)}",
    ]
    if (moves := manifest["moves"]) and (start := manifest["previous"]):
        share = moves["moved"] / max(moves["moved"] + moves["kept"], 1)
        lines.append(
            f"Since the run {start['run_id']}, {moves['moved']:,} vertices moved "
            f"({share:.1%}), {moves['added']:,} were added and {moves['removed']:,} removed."
        )
    if change := manifest.get("change"):
        lines.append(
            f"Read {metrics['rows_read']:,} rows of the change: {change['added']:,} edges came, "
            f"and {change['removed']:,} went."
        )
    elif why := manifest.get("read_everything"):
        lines.append(f"Read everything: {why}.")
    if (refreshed := manifest.get("refreshed")) and (start := manifest["previous"]):
        lines.append(
            f"It has the owners and edges of the run {start['run_id']}. Left out "
            f"{refreshed['unknown_rows']:,} rows for vertices that are not in that run."
        )
    elif manifest["dropped_edges"]:
        lines.append(f"Dropped {manifest['dropped_edges']:,} edges; see the table dropped_edges.")
    lines += [f"Warning: {warning}" for warning in manifest["warnings"]]
    lines += left_alone(outcome.left)
    if outcome.latest and outcome.catalog_schema:
        lines.append(f"The tables and their _latest views are in {outcome.catalog_schema}.")
    if outcome.repeated:
        lines.append("This run was already complete, so nothing was recomputed.")
    return "\n".join([*lines, publication(outcome.output, run_id, outcome.latest)])


def left_alone(entries: list[Location]) -> list[str]:
    return [f"Left {entry}: nothing shows that graphpipe may delete it." for entry in entries]


def statistics_summary(
    output: Location, run_id: str, profile: Profile | None, warnings: list[str]
) -> str:
    if profile is None:
        return f"Run {run_id} is complete, and its statistics are in {tables_folder(output)}."
    lines = []
    for key, histogram in profile.sides.items():
        lines.append(
            f"{key[0]}, {key[1]}-degrees: {histogram.count:,} vertices, {histogram.edges:,} edges, "
            f"median {histogram.quantile(0.5):,.0f}, p99 {histogram.quantile(0.99):,.0f}, "
            f"most {histogram.max_degree:,}, Gini {histogram.gini():.3f}"
        )
        hot = [f"{key['id']!r} ({key['salts']} salts)" for key in profile.hot[key]]
        lines.append(f"  {len(hot)} hot keys{': ' * bool(hot)}{', '.join(hot[:5])}")
    lines += [f"Warning: {warning}" for warning in warnings]
    return "\n".join([*lines, f"The tables are in {tables_folder(output)}, under run_id {run_id}."])


def publication(output: Location, run_id: str, latest: str | None) -> str:
    if latest is None:
        return f"To publish it: graphpipe publish {shlex.quote(str(output))} --run-id {run_id}"
    if latest == run_id:
        return f"Run {run_id} is published, and is LATEST."
    return f"Run {run_id} is published, but LATEST is {latest}, for its later time or cut."


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def aligned(cells: list[list[str]], text_columns: int) -> str:
    """Lay out a table whose later columns are figures."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    form = "  ".join(f"{{:{'<' if n < text_columns else '>'}{w}}}" for n, w in enumerate(widths))
    return "\n".join(form.format(*line).rstrip() for line in cells)
