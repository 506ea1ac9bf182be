"""Fill the report's template."""

import functools
import operator
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import jinja2
import numpy as np

from graphpipe.format.arrays import SIDES
from graphpipe.format.manifest import Manifest
from graphpipe.format.metrics import traffic_group
from graphpipe.report import charts, epochs
from graphpipe.stages.degrees.profile import Profile

_EDGE_TYPES = 3
_HUBS = 15
_RUNS = 60


class Figures(NamedTuple):
    """What the manifest lacks. A refresh reads no edges, so it has only the first."""

    parts: Mapping[str, np.ndarray]
    profile: Profile | None = None
    traffic: np.ndarray | None = None


@functools.cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("graphpipe.report", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["count"] = "{:,}".format
    return environment.get_template("report.html.jinja")


def _epoch(manifest: Manifest, figures: Figures) -> epochs.Epoch | None:
    if not figures.profile:
        return None
    metrics, seeds = manifest["metrics"], int(figures.parts["train"].sum())
    lengths = figures.profile.rows.values()
    rows = epochs.sampled_rows(lengths, seeds, metrics["cut_edges"], manifest["parts"])
    return epochs.Epoch.of(manifest, metrics["max_part_messages"], rows)


def render(
    manifest: Manifest,
    figures: Figures,
    published: Sequence[Mapping[str, Any]],
    failures: Sequence[str],
) -> str:
    """`published` are the rows of the other runs, and `failures` what the gates said."""
    parts, profile, traffic = figures
    edge_types, metrics = manifest["edge_types"], manifest["metrics"]
    largest = sorted(edge_types, key=lambda name: -edge_types[name]["count"])[:_EDGE_TYPES]
    label = "{side}-degree" if len(edge_types) == 1 else "{name:.28}, {side}"
    histograms = {
        label.format(name=name, side=side): profile.sides[name, side]
        for name in largest
        for side in SIDES
        if profile
    }
    hubs: list[dict[str, Any]] = [
        hub | {"edge_type": key[0], "side": key[1]}
        for key, top in (profile.top if profile else {}).items()
        for hub in top
    ]
    figures_now: dict[str, Any] = {
        **metrics,
        "run_id": manifest["run_id"],
        "as_of": datetime.fromisoformat(manifest["as_of"]),
    }
    earlier = [row for row in published if row["as_of"] <= figures_now["as_of"]]
    runs = [*sorted(earlier, key=operator.itemgetter("as_of")), figures_now][-_RUNS:]
    group, convergence = traffic_group(manifest["parts"]), manifest["convergence"]
    loads = {name: parts[name] for name in ("vertices", "edges", "train")}
    return _template().render(
        run=manifest,
        metrics=metrics,
        failures=failures,
        hubs=sorted(hubs, key=lambda hub: -hub["degree"])[:_HUBS],
        runs=runs,
        group=group,
        epoch=_epoch(manifest, figures),
        too_dense=manifest["settings"]["method"] == "label-propagation"
        and epochs.too_dense(metrics, manifest["hash_cut"]),
        hidden_types=len(edge_types) - len(largest),
        largest_shard=int(parts["bytes"].max()),
        charts={
            "degrees": profile and charts.degrees(histograms, manifest["hub_degree"]),
            "loads": charts.loads(loads, 1 + manifest["settings"]["imbalance"]),
            "traffic": traffic is not None and charts.traffic(traffic, group),
            "levels": profile and convergence["levels"] and charts.levels(convergence["levels"]),
            "rounds": profile
            and convergence["messages"]
            and charts.rounds(convergence["messages"]),
            "stages": charts.stages(manifest["stage_seconds"]),
            "trend": len(runs) > 1 and charts.trend(runs),
        },
    )
