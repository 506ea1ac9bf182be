"""What has changed between two runs that a trained model depends on."""

from collections.abc import Iterator, Mapping
from typing import Any

from graphpipe.format.manifest import Manifest
from graphpipe.settings.recorded import recorded_settings

_EXAMPLES = 5


def schema_changes(old: Manifest, new: Manifest) -> list[str]:
    """Return a sentence for each change of a type, a feature, a label or the splits."""
    found = [*_of_types(old["node_types"], new["node_types"], "node")]
    found += _of_types(old["edge_types"], new["edge_types"], "edge")
    return found + _of_draws(old, new)


def _of_draws(old: Manifest, new: Manifest) -> list[str]:
    before, now = (recorded_settings(run) for run in (old, new))
    drawn = any(
        isinstance(source["split"], dict) for source in (*now["edges"], *now["nodes"].values())
    )
    words = (
        f"The splits were drawn with --split-seed {before['split_seed']} and now with "
        f"{now['split_seed']}, so what was trained on may now be tested on."
    )
    return [words] * (drawn and before["split_seed"] != now["split_seed"])


def _of_types(old: Mapping[str, Any], new: Mapping[str, Any], kind: str) -> Iterator[str]:
    yield from _come_and_gone(old, new, f"The {kind} type {{}}")
    for name in [name for name in new if name in old]:
        yield from _of_features(old[name]["features"], new[name]["features"], name)
        yield from _of_label(old[name].get("label"), new[name].get("label"), name)
        if (before := _of_time(old[name])) != (now := _of_time(new[name])):
            yield f"The times of {name} were {before} and are {now}."


def _of_time(entry: Mapping[str, Any]) -> str:
    return "missing" if "time" not in entry else "moments" if entry["time"]["unit"] else "integers"


def _come_and_gone(old: Mapping[str, Any], new: Mapping[str, Any], words: str) -> list[str]:
    gone = [f"{words.format(name)} is gone." for name in old if name not in new]
    return gone + [f"{words.format(name)} is new." for name in new if name not in old]


def _form(entry: Mapping[str, Any]) -> str:
    kind = "string" if entry.get("classes") is not None else entry["dtype"]
    return f"{kind}{entry['shape'] or ''}"


def _of_features(old: Mapping[str, Any], new: Mapping[str, Any], owner: str) -> Iterator[str]:
    yield from _come_and_gone(old, new, f"The feature {{}} of {owner}")
    shared = [name for name in new if name in old]
    for name in shared:
        if _form(old[name]) != _form(new[name]):
            yield f"The feature {name} of {owner} was {_form(old[name])} and is {_form(new[name])}."
        elif (was := old[name].get("transform", {})) != (now := new[name].get("transform", {})):
            how = "has new categories" if "categories" in now else "was fitted anew"
            same = was.get("steps") == now.get("steps")
            how = f"{how}, which --previous avoids" if same else "has other steps"
            yield f"The transform of the feature {name} of {owner} {how}."
    if shared != [name for name in old if name in new]:
        yield f"The features of {owner} are in another order: {', '.join(new)}."


def _of_label(
    old: Mapping[str, Any] | None, new: Mapping[str, Any] | None, owner: str
) -> Iterator[str]:
    label = f"The label of {owner}"
    if old is None or new is None:
        yield from [f"{label} is {'new' if new else 'gone'}."] * (old != new)
    elif _form(old) != _form(new):
        yield f"{label} was {_form(old)} and is {_form(new)}."
    elif new["classes"] is None:
        if old["num_classes"] != new["num_classes"]:
            yield f"{label} had {old['num_classes']:,} classes and has {new['num_classes']:,}."
    elif old["classes"] != new["classes"]:
        before, now = ({name: n for n, name in enumerate(e["classes"])} for e in (old, new))
        moved = [name for name in now if before.get(name, now[name]) != now[name]]
        kinds = {
            "new": [name for name in now if name not in before],
            "gone": [name for name in before if name not in now],
            "renumbered": moved,
        }
        counts = [
            f"{len(names):,} {words} ({', '.join(map(repr, names[:_EXAMPLES]))})"
            for words, names in kinds.items()
            if names
        ]
        yield f"{label} has other classes: {'; '.join(counts)}."
