"""The settings that a manifest records, as this release understands them."""

from typing import Any

from graphpipe.format.manifest import Manifest
from graphpipe.settings.affects import Affects, affecting
from graphpipe.settings.models import EdgeSource, Model, NodeSource, Settings

_UNSAFE_DEFAULTS = {"non_finite": "keep", "split_labelled_only": False}
"""Those before 0.3.0. A manifest does not tell whether anyone chose them."""
_OF_THE_NIGHT = dict.fromkeys(["table", "version", "where", "time_split"])
"""These say which rows there are, or are applied to the stored edges anew."""


def recorded_settings(run: Manifest) -> dict[str, Any]:
    values = dict(run["settings"])
    if "split_seed" not in values:
        values = {k: v for k, v in values.items() if (k, v) not in _UNSAFE_DEFAULTS.items()}
        values["split_seed"] = values["seed"]
    return values


def cut_of(run: Manifest) -> dict[str, str]:
    """Name the run that made this one's cut. A refresh of 0.2.0 did not record its times."""
    names = {"run_id": run["run_id"], "fingerprint": run["fingerprint"]}
    times = {"as_of": run["as_of"], "completed_at": run["completed_at"]}
    return dict(run["settings"].get("cut") or names | times)


def is_same_job(one: Manifest, other: Manifest) -> bool:
    """Say if two runs have the same settings, but for their filters and their starts."""
    return _job(one) == _job(other)


def reads_edges_alike(run: Manifest, settings: dict[str, Any]) -> bool:
    """Say if some settings, as JSON values, store a row of an edge table as the run's did."""

    def reading(values: dict[str, Any]) -> object:
        sources = [_filled(EdgeSource, source) | _OF_THE_NIGHT for source in values["edges"]]
        keys = affecting(Settings, Affects.STATISTICS) - {"edges", "nodes", "read_at"}
        return sources, {key: values[key] for key in keys}

    return reading(_filled(Settings, recorded_settings(run))) == reading(settings)


def _job(run: Manifest) -> dict[str, Any]:
    def source(model: type[Model], key: str, given: dict[str, Any]) -> dict[str, Any]:
        table = run["inputs"].get(key, {}).get("table", given["table"])  # A path is then absolute.
        return _filled(model, given) | {"table": table, "where": None}

    job = _filled(Settings, recorded_settings(run))
    job["edges"] = [source(EdgeSource, f"edges/{'__'.join(e['type'])}", e) for e in job["edges"]]
    job["nodes"] = {n: source(NodeSource, f"nodes/{n}", node) for n, node in job["nodes"].items()}
    keys = affecting(Settings, Affects.SHARDS) - affecting(Settings, Affects.NIGHT)
    return {key: job[key] for key in keys}


def _filled(model: type[Model], values: dict[str, Any]) -> dict[str, Any]:
    return {name: values.get(name, field.default) for name, field in model.model_fields.items()}
