import json

import pytest

import graphpipe
from graphpipe import InputError
from graphpipe.format import manifest as manifests
from graphpipe.storage.location import Location


def edited(output, **changes):
    file = output / "shards/first/manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return output


def test_unknown_keys_are_kept_and_a_wrong_one_is_named(released):
    assert graphpipe.open(edited(released, note=[1])).manifest["note"] == [1]
    with pytest.raises(InputError, match=r"manifest.json is damaged \(parts: .*integer"):
        graphpipe.open(edited(released, parts="3"))


def test_every_earlier_version_has_a_migration():
    assert sorted(manifests.MIGRATIONS) == list(range(1, manifests.FORMAT_VERSION))


def test_migrations_run_in_order(released, monkeypatch):
    steps = {n: lambda old, n=n: old | {"seen": [*old.get("seen", []), n]} for n in (2, 1)}
    monkeypatch.setattr(manifests, "MIGRATIONS", steps)
    monkeypatch.setattr(manifests, "FORMAT_VERSION", 3)
    manifest, as_written = manifests.read_checked(Location.parse(released), "first")
    assert (manifest["seen"], manifest["format_version"], as_written) == ([1, 2], 3, True)


def test_the_public_classes_are_those_that_open_gives(released):
    run = graphpipe.open(released)
    assert (type(run), type(run.part(0))) == (graphpipe.Run, graphpipe.Part)
