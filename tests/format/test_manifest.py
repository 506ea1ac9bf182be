import json

import pytest

import graphpipe
from graphpipe import InputError


def edited(output, **changes):
    file = output / "shards/first/manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return output


def test_unknown_keys_are_kept_and_a_wrong_one_is_named(released):
    assert graphpipe.open(edited(released, note=[1])).manifest["note"] == [1]
    with pytest.raises(InputError, match=r"manifest.json is damaged \(parts: .*integer"):
        graphpipe.open(edited(released, parts="3"))


def test_the_public_classes_are_those_that_open_gives(released):
    run = graphpipe.open(released)
    assert (type(run), type(run.part(0))) == (graphpipe.Run, graphpipe.Part)
