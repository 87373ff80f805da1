"""The figures that come with the small cases, beyond their optima."""

import math

import numpy as np
import pytest

import memid
from tests.cases import CASES


def best(d):
    return memid.solve(d).expected_utility


def profile(d):
    risk = memid.risk_profile(memid.solve(d))
    return dict(zip(risk.values.tolist(), risk.probabilities.tolist(), strict=True))


def without(name, utility):
    case = CASES[name]
    return case._replace(nodes=[node for node in case.nodes if node[1] != utility]).build()


@pytest.mark.parametrize(
    ("evidence", "value"),
    [({"Wind": "breeze"}, 9), ({"Flag": "flying"}, 2), ({"Flag": "limp"}, 2.684210526)],
)
def test_evidence_normalised(evidence, value):
    d = CASES["evidence_normalised"].build()
    assert best(memid.with_evidence(d, evidence)) == pytest.approx(value, abs=1e-9)


def test_forbidden_surgery():
    d = CASES["forbidden_surgery"].build()
    free = memid.solve(without("forbidden_surgery", "Ban"))
    assert free.expected_utility == pytest.approx(89.2)
    assert free.strategy["Test"].action() == "no"
    assert free.strategy["Treat"].action(Test="no", Res="none") == "surgery"
    assert memid.value_of_information(
        d, "Dis", before="Test"
    ).solution.expected_utility == pytest.approx(91.7)
    assert profile(d) == pytest.approx({18: 0.06, 83: 0.34, 90: 0.06, 98: 0.54})


def test_a_huge_penalty_does_not_disturb_exponential_utility():
    found = memid.solve_exponential(CASES["forbidden_surgery"].build(), 1000)
    mean = sum(p * math.exp(-u / 1000) for u, p in {18: 0.06, 83: 0.34, 90: 0.06, 98: 0.54}.items())
    assert found.certainty_equivalent == pytest.approx(-1000 * math.log(mean))


@pytest.mark.parametrize(
    ("policies", "value"),
    [
        ({"Scan": "no"}, -20),
        ({"Weld": "no"}, -25),
        ({"Scan": "yes", "Weld": lambda scan, echo: [0.5, 0.5]}, -25.5),
    ],
)
def test_imposed_policy(policies, value):
    assert best(memid.with_policies(CASES["imposed_policy"].build(), policies)) == pytest.approx(
        value
    )


def test_impossible_evidence():
    d = CASES["impossible_evidence"].build()
    with pytest.raises(memid.ModelError, match="Scan='no' with Echo='flaw' has probability 0"):
        memid.with_evidence(d, {"Scan": "no", "Echo": "flaw"})
    s = memid.solve(memid.with_evidence(d, {"Scan": "yes", "Echo": "flaw"}))
    assert s.expected_utility == pytest.approx(-23)
    assert s.strategy["Weld"].action(Scan="yes", Echo="flaw") == "yes"


def test_impossible_observation():
    s = memid.solve(CASES["impossible_observation"].build())
    assert s.expected_utility == pytest.approx(-12.75)
    impossible = np.isnan(memid.action_values(s, "Weld").values).all(axis=-1)
    assert impossible.tolist() == [[True, True, False], [False, False, True]]
    assert not s.strategy["Weld"].reachable[impossible].any()


@pytest.mark.parametrize("row", [None, [0.6, 0.6], [1.2, -0.2], [math.nan, 0.5]])
def test_missing_table(row):
    case = CASES["missing_table"]
    table = row and [[row, [0.4, 0.6]], [[0.3, 0.7], [0.2, 0.8]]]
    nodes = [(*node[:4], table) if node[1] == "Yield" else node for node in case.nodes]
    with pytest.raises(memid.ModelError, match="'Yield'"):
        memid.solve(case._replace(nodes=nodes).build())


def test_off_policy_table():
    values = memid.action_values(memid.solve(CASES["off_policy_table"].build()), "Wall")
    assert values.values == pytest.approx(np.array([[9, 7.8, 5], [4, 12.4, 14.6]]))
    assert values.probabilities.tolist() == [0, 1]


def test_payoff_bypasses_last_decision():
    shares = memid.utility_shares(memid.solve(CASES["payoff_bypasses_last_decision"].build()))
    assert shares == pytest.approx({"U": 10 * (0.8 * 0.8 + 0.2 * 0.1), "V": 1})


def test_product_utility():
    quality, years = np.array([[0.9, 0.7], [0.3, 0.6]]), np.array([[20, 19], [4, 12]])
    d = CASES["product_utility"].build()
    assert d["Value"].table == pytest.approx(quality * years)
    product = memid.solve(d)
    d.set_table("Value", quality + years)
    added = memid.solve(d)
    assert [product.expected_utility, added.expected_utility] == pytest.approx([12.96, 17.57])
    assert [s.strategy["Treat"].action() for s in (product, added)] == ["no", "yes"]


def test_risk_profile():
    d = CASES["risk_profile"].build()
    assert profile(d) == pytest.approx(
        {-52: 0.036, -32: 0.054, 0: 0.161, 1: 0.189, 18: 0.42, 38: 0.14}
    )
    assert memid.risk_profile(memid.solve(d)).cvar(0.1) == pytest.approx(-36)
