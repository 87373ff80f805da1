import pytest
from hypothesis import given, reject

import memid
from memid.model.relevance import full_parents, requisite_parents
from memid.testing import diagrams, enumerate_optimum


@given(diagrams(max_agents=2, allowed=False))
def test_requisite_parents_lose_nothing(d):
    parents = requisite_parents(d, full_parents(d))
    pruned = memid.InfluenceDiagram(no_forgetting=False)
    for node in d.nodes:
        if node.has_policy:
            pruned.add_decision(node.name, node.states, parents=parents[node.name])
        elif node.states:
            pruned.add_chance(node.name, node.states, parents=node.parents, table=node.table)
        else:
            pruned.add_utility(node.name, parents=node.parents, table=node.table)
    try:
        assert enumerate_optimum(pruned) == pytest.approx(enumerate_optimum(d))
    except memid.TooLargeError:
        reject()


def test_noise_is_dropped_unless_it_limits_the_actions():
    d = memid.InfluenceDiagram()
    for name in ("signal", "noise", "licence"):
        d.add_chance(name, 2)
    d.add_decision("act", 2, parents=list(d), allowed=lambda signal, noise, licence: [licence])
    d.add_utility("gain", parents=["signal", "act"])
    assert requisite_parents(d, full_parents(d)) == {"act": ("signal", "licence")}
