import pytest

from graphpipe import InputError
from graphpipe.lifecycle.gates import failures
from graphpipe.settings.config import load_settings

LAST = {"run_id": "r", "vertices": 100, "edges": 1000, "messages": 0}
NOW = {
    "vertices": 120,
    "edges": 500,
    "messages": 3,
    "vertex_imbalance": 1.05,
    "edge_imbalance": 1.3,
}


def gated(last=LAST, **gates):
    return failures(load_settings({"edges": "e", "output": "o", "parts": 2} | gates), NOW, last)


@pytest.mark.parametrize(
    ("gate", "passing", "failing", "words"),
    [
        ("max_imbalance", "1.3", "1.1", "edge imbalance is 1.3000, 0.2 too high"),
        ("max_messages", "3", "1", "there are 3, 2 too many"),
        (
            "max_vertex_change",
            "20%",
            "0.19",
            "vertices rose by 20.0%, from 100 in the run r to 120",
        ),
        ("max_edge_change", "0.5", "49%", "edges fell by 50.0%"),
        ("max_message_change", "300%", "0", "messages rose by 300.0%"),
    ],
)
def test_each_gate_says_by_how_much_it_fails(gate, passing, failing, words):
    assert gated(**{gate: passing}) == []
    (failure,) = gated(**{gate: failing})
    assert failure.startswith(f"--{gate.replace('_', '-')} ")
    assert words in failure


def test_the_first_run_has_nothing_to_differ_from():
    assert gated(None, max_edge_change=0) == []


@pytest.mark.parametrize("slip", [{"max_imbalance": 0.1}, {"max_edge_change": 20}])
def test_a_limit_in_the_wrong_unit_is_refused(slip):
    with pytest.raises(InputError, match=f"Bad {next(iter(slip))}"):
        gated(**slip)
