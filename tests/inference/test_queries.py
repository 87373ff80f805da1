import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import memid
from memid.testing import assert_value, diagrams, enumerate_joint, strategies
from tests.cases import CASES


def axes(d):
    return {name: i for i, name in enumerate(node.name for node in d.nodes if node.states)}


def margin(d, joint, names):
    return np.einsum(joint, list(range(joint.ndim)), [axes(d)[name] for name in names])


@given(diagrams(max_agents=2), st.data())
def test_queries_equal_enumeration(d, data):
    strategy = data.draw(strategies(d))
    assert_value(d, strategy, memid.expected_utility(d, strategy))
    joint, evidence = enumerate_joint(d, strategy), {}
    for name in data.draw(st.lists(st.sampled_from(list(axes(d))), max_size=2, unique=True)):
        evidence[name] = data.draw(st.sampled_from(d[name].states))
        joint = joint * (np.indices(joint.shape)[axes(d)[name]] == int(evidence[name]))
    if not joint.any():
        with pytest.raises(memid.ModelError, match="impossible"):
            memid.marginals(d, strategy, evidence=evidence)
        return
    joint /= joint.sum()
    for name, row in memid.marginals(d, strategy, evidence=evidence).items():
        assert list(row.values()) == pytest.approx(margin(d, joint, [name]))
    for name, table in memid.family_marginals(d, strategy, nodes=d, evidence=evidence).items():
        family = [*d[name].parents, name] if d[name].states else d[name].parents
        assert table == pytest.approx(margin(d, joint, family))
    utilities = [node for node in d.nodes if node.kind == "utility"]
    value = sum((margin(d, joint, u.parents) * u.table).sum() for u in utilities)
    assert memid.expected_utility(d, strategy, evidence=evidence) == pytest.approx(value)


@pytest.mark.usefixtures("_both_paths")
@pytest.mark.parametrize("method", ["exact", "em"])
def test_reachable_rows_are_those_with_probability(method):
    @given(diagrams())
    def check(d):
        s = memid.solve(d, method=method, max_iterations=2)
        joint = enumerate_joint(s.diagram, s.strategy)
        for policy in s.strategy.values():
            assert np.array_equal(policy.reachable, margin(s.diagram, joint, policy.parents) > 0)

    check()


def test_long_evidence_does_not_underflow():
    d = memid.InfluenceDiagram()
    d.add_chance("coin", 2, table=[0.3, 0.7])
    rows = [[0.001, 0.999], [0.002, 0.998]]
    for i in range(400):
        d.add_chance(f"toss{i}", 2, parents=["coin"], table=rows[::-1] if i % 2 else rows)
    d.add_utility("bet", parents=["coin"], table=[0, 10])
    evidence = dict.fromkeys(list(d)[1:-1], "0")
    assert memid.marginals(d, nodes=["coin"], evidence=evidence)["coin"]["1"] == pytest.approx(0.7)
    assert memid.expected_utility(d, evidence=evidence) == pytest.approx(7)


def test_impossible_evidence_names_the_conflict_alone():
    d = CASES["impossible_evidence"].build()
    evidence = {"Crack": "no", "Scan": "no", "Echo": "flaw"}
    with pytest.raises(memid.ModelError, match="impossible: Scan='no' with Echo='flaw' has"):
        memid.marginals(d, memid.Strategy.uniform(d), evidence=evidence)
