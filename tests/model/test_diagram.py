import copy
import pickle

import pytest
from hypothesis import given

import memid
from memid.testing import diagrams
from memid.testing.oracle import known
from tests.cases import CASES


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("already has a node 'Soil'", lambda d: d.add_chance("Soil", 2)),
        ("'x'.*cycle", lambda d: d.add_chance("x", 2, parents=["x"])),
        ("did you mean 'Soil'", lambda d: d.add_chance("x", 2, parents=["soil"])),
        ("'x' has the utility", lambda d: d.add_decision("x", 2, parents=["Net"])),
        ("'x' has no states", lambda d: d.add_chance("x", 0)),
        ("'x'.*more than once", lambda d: d.add_chance("x", ["a", "a"])),
        ("'x'.*not one string", lambda d: d.add_chance("x", 2, parents="Soil")),
        ("'x'.*no_forgetting=False", lambda d: d.add_memory("x", 2)),
        ("'x'.*shape", lambda d: d.add_chance("x", 2, table=[0.5, 0.25, 0.25])),
        ("'x'.*negative", lambda d: d.add_chance("x", 2, table=[1.2, -0.2])),
        ("'x'.*finite", lambda d: d.add_chance("x", 2, table=[float("nan"), 1])),
        ("'x'.*finite", lambda d: d.add_utility("x", table=float("inf"))),
        ("'Soil'.*sum to 1.2", lambda d: d.set_table("Soil", [0.6, 0.6])),
        ("'Soil'.*sum to", lambda d: d.set_table("Soil", [0.5, 0.5001])),
        ("'x'.*no entry.*rich", lambda d: d.add_utility("x", parents=["Soil"], table={"poor": 1})),
        ("'x'.*no action", lambda d: d.add_decision("x", 2, allowed=[False, False])),
        ("'Feed'.*Strategy", lambda d: d.set_table("Feed", [1, 0])),
    ],
)
def test_bad_input_is_named_and_changes_nothing(message, change):
    d = CASES["missing_table"].build()
    with pytest.raises(memid.ModelError, match=message):
        change(d)
    assert d == CASES["missing_table"].build()


@pytest.mark.parametrize("evaluate", [memid.solve, memid.expected_utility, memid.marginals])
def test_a_missing_table_is_named(evaluate):
    d = memid.InfluenceDiagram()
    d.add_chance("x", 2)
    with pytest.raises(memid.ModelError, match="'x' has no table"):
        evaluate(d)


@given(diagrams(max_agents=2))
def test_copies_are_equal_and_independent(d):
    for twin in (d.copy(), copy.deepcopy(d), pickle.loads(pickle.dumps(d))):
        assert twin == d
        assert not twin["u0"].table.flags.writeable
        twin.set_table("u0", d["u0"].table + 1)
        assert twin != d


@given(diagrams(max_agents=2))
def test_no_forgetting_holds_within_each_agent(d):
    for node in d.nodes:
        if node.has_policy:
            assert set(d.information(node.name)) == set(known(d, node.name))
