"""Algorithm 1, and Propositions 1 and 2."""

import math

import pytest
from hypothesis import given

import memid
from memid.problems import oil_wildcatter, tiger
from memid.testing import diagrams, enumerate_optimum


def test_the_oil_example():
    d = oil_wildcatter()
    m = d.with_memory(2)
    assert [node.name for node in m.nodes if node.kind == "memory"] == ["sale_memory"]
    assert set(m["sale_memory"].parents) == set(d.information("drill"))
    new = set(d.information("sale")) - set(d.information("drill"))
    assert set(m["sale"].parents) == {"sale_memory", *new}


@pytest.mark.parametrize("steps", [5, 50])
def test_policy_sizes_do_not_grow_with_the_steps(steps):
    m = tiger(steps).with_memory(4)
    for kind, expected in {"decision": 4 * 3 * 2 * 3, "memory": 4 * 3 * 2 * 4}.items():
        families = [(*node.parents, node.name) for node in m.nodes if node.kind == kind]
        assert max(math.prod(len(m[n].states) for n in family) for family in families) == expected


@pytest.mark.parametrize("layout", ["summary", "controller"])
@given(d=diagrams(no_forgetting=True, max_variables=5, max_states=2))
def test_lossless_memory_loses_nothing(layout, d):
    s = memid.solve(d.with_memory("lossless", layout=layout), method="exact", max_iterations=5)
    assert s.expected_utility == pytest.approx(enumerate_optimum(d))


@given(diagrams(no_forgetting=True, max_agents=2, allowed=False))
def test_drawing_the_no_forgetting_arcs_changes_nothing(d):
    drawn = memid.InfluenceDiagram()
    for node in d.nodes:
        if node.has_policy:
            parents = d.information(node.name)
            drawn.add_decision(node.name, node.states, parents=parents, agent=node.agent)
        elif node.states:
            drawn.add_chance(node.name, node.states, parents=node.parents, table=node.table)
        else:
            drawn.add_utility(node.name, parents=node.parents, table=node.table)
    assert drawn.with_memory(2) == d.with_memory(2)


def test_new_names_do_not_collide():
    d = oil_wildcatter()
    d.add_chance("sale_memory", 2)
    m = d.with_memory({"sale": 5})
    assert (m["sale_memory"].kind, len(m["sale_memory_2"].states)) == ("chance", 5)
