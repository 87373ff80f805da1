import numpy as np
import pytest

import memid
from memid.problems import oil_wildcatter, tiger
from memid.testing import enumerate_optimum
from tests.analysis.worlds import Worlds, random_strategy, small_diagram

SEEDS = range(15)


def best(d):
    solution = memid.solve(d, method="exact")
    assert solution.status == "optimal"
    return solution.expected_utility


def twins():
    """Two agents with one policy, who each guess a coin from a signal of their own."""
    d = memid.InfluenceDiagram()
    d.add_chance("coin", 2, table=[0.5, 0.5])
    for who in "ab":
        d.add_chance(f"signal_{who}", 2, parents=["coin"], table=[[0.8, 0.2], [0.2, 0.8]])
        d.add_decision(who, 2, parents=[f"signal_{who}"], agent=who)
        d.add_utility(f"hit_{who}", parents=["coin", who], table=np.eye(2))
    for pair in (["a", "b"], ["signal_a", "signal_b"], ["hit_a", "hit_b"]):
        d.share(pair)
    return d


@pytest.mark.parametrize("seed", SEEDS)
def test_evidence_equals_enumeration(seed):
    d = small_diagram(seed)
    worlds, before = Worlds(d), d.copy()
    for evidence in ({"c": "1"}, {"b": "0", "c": "0"}, {"a": "2", "c": "1"}):
        holds = np.all([worlds.state[n] == int(s) for n, s in evidence.items()], axis=0)
        weights = worlds.every_strategy() * holds
        if weights.any():
            expected = (weights @ worlds.total / weights.sum(axis=1)).max()
            assert best(memid.with_evidence(d, evidence)) == pytest.approx(expected)
        else:
            with pytest.raises(memid.ModelError, match="impossible"):
                memid.with_evidence(d, evidence)
    assert d == before


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", "xy")
def test_imposed_policy_equals_enumeration(seed, name):
    d = small_diagram(seed)
    policy = random_strategy(d, seed)[name]
    expected = Worlds(d).best(imposed={name: policy.table})
    assert best(memid.with_policies(d, {name: policy})) == pytest.approx(expected)


def test_later_decisions_keep_what_an_imposed_one_knew():
    d = memid.with_policies(tiger(3), {"action_2": "listen"})
    assert set(d.information("action_3")) == set(tiger(3).information("action_3"))
    assert best(d) == pytest.approx(2.72)


def test_evidence_on_many_sensors_neither_underflows_nor_fills_in():
    d = memid.InfluenceDiagram()
    for i in range(40):
        d.add_chance(f"cause{i}", 2, table=[0.5, 0.5])
    d.add_chance("hub", 2, table=[0.5, 0.5])
    evidence = {}
    for i in range(40):
        table = np.array([[1e-20, 1e-20], [2e-20, 2e-20]] if i == 0 else np.full((2, 2), 1e-20))
        table = np.stack([1 - table, table], axis=-1)
        d.add_chance(f"seen{i}", 2, parents=["hub", f"cause{i}"], table=table)
        evidence[f"seen{i}"] = "1"
    known = memid.with_evidence(d, evidence)
    assert memid.marginals(known, nodes=["hub"])["hub"]["1"] == pytest.approx(2 / 3)


def test_evidence_and_policies_respect_sharing():
    known = memid.with_evidence(twins(), {"signal_a": "1"})
    assert known.groups == (("a", "b"), ("hit_a", "hit_b"))
    assert memid.solve(known).expected_utility == pytest.approx(1.6)
    imposed = memid.with_policies(twins(), {"a": np.eye(2)[::-1]})
    assert memid.expected_utility(imposed) == pytest.approx(0.4)


def test_shared_rows_survive_for_the_nodes_that_evidence_leaves_alone():
    d = memid.InfluenceDiagram()
    for name in "pqr":
        d.add_chance(name, 2, table=[0.3, 0.7])
    d.share_rows([("p", ()), ("q", ())])
    d.share_rows([("q", ()), ("r", ())])
    assert memid.with_evidence(d, {"q": "0"}).shared_rows == ((("p", ()), ("r", ())),)


def test_an_action_as_evidence_must_have_been_allowed():
    d = memid.InfluenceDiagram()
    d.add_chance("light", ["red", "green"], table=[0.5, 0.5])
    d.add_decision("car", ["stop", "go"], parents=["light"], allowed=[[1, 0], [1, 1]])
    assert memid.with_evidence(d, {"car": "go"})["light"].table.tolist() == [0, 1]
    with pytest.raises(memid.ModelError, match="car='go' with light='red'"):
        memid.with_evidence(d, {"car": "go", "light": "red"})
    with pytest.raises(memid.ModelError, match="not allowed"):
        memid.with_policies(d, {"car": "go"})


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"result": "open"}, "'result' cannot be known beforehand.*'test' influences"),
        ({"market": "low", "test": "no", "result": "open"}, ": test='no' with result='open' has"),
        ({"test_cost": "0"}, "is a utility"),
        ({"oil": "Wet"}, "did you mean 'wet'"),
        (["oil"], "must map"),
    ],
)
def test_bad_evidence(evidence, message):
    with pytest.raises(memid.ModelError, match=message):
        memid.with_evidence(oil_wildcatter(), evidence)


@pytest.mark.parametrize("seed", SEEDS)
def test_information_equals_enumeration(seed):
    d = small_diagram(seed)
    for node, before in [("a", "x"), ("b", "x"), ("b", "y"), ("x", "y")]:
        expected = enumerate_optimum(small_diagram(seed, {before: node})) - enumerate_optimum(d)
        gain = memid.value_of_information(d, node, before=before, method="exact")
        assert gain.proved
        assert [gain.lower, gain.value, gain.upper] == pytest.approx([expected] * 3, abs=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_control_equals_enumeration(seed):
    d, values = small_diagram(seed), []
    for state in d["d"].states:
        fixed = d.copy()
        fixed.set_table("d", state)
        values.append(Worlds(fixed).best())
    assert memid.value_of_control(d, "d", method="exact").value == pytest.approx(
        max(values) - Worlds(d).best()
    )


def test_information_on_a_node_that_was_added_later():
    d = memid.InfluenceDiagram()
    d.add_decision("guess", 2)
    d.add_chance("cause", 2, table=[0.5, 0.5])
    d.add_chance("coin", 2, parents=["cause"], table=np.eye(2))
    d.add_utility("hit", parents=["guess", "coin"], table=np.eye(2))
    assert memid.value_of_information(d, "coin", before="guess").value == pytest.approx(0.5)


def test_ranking_leaves_out_what_is_known_or_comes_later():
    d = oil_wildcatter()
    ranking = memid.rank_information(d, before="drill")
    assert set(ranking.gains) == {"oil", "market", "report"}
    for name, gain in ranking.gains.items():
        assert gain.value == memid.value_of_information(d, name, before="drill").value
    assert "oil" in str(ranking).splitlines()[2]


def test_information_keeps_a_shared_policy_shared():
    gain = memid.value_of_information(twins(), "coin", before="a")
    assert gain.solution.diagram.group("a") == ("a", "b")
    assert gain.value == pytest.approx(0.4)


def test_information_extends_shared_rows():
    d = memid.InfluenceDiagram(no_forgetting=False)
    d.add_chance("coin", 2, table=[0.5, 0.5])
    d.add_chance("noise", 2, table=[0.5, 0.5])
    d.add_decision("guess", 2, parents=["noise"])
    d.add_utility("hit", parents=["coin", "guess"], table=np.eye(2))
    d.share_rows([("guess", ("0",)), ("guess", ("1",))])
    gain = memid.value_of_information(d, "coin", before="guess")
    assert gain.value == pytest.approx(0.5)
    assert len(gain.solution.diagram.shared_rows) == 2


def test_an_unproved_gain_says_so_and_brackets_the_truth():
    true = memid.value_of_information(tiger(3), "tiger_1").value
    gain = memid.value_of_information(tiger(3), "tiger_1", memory_states=1, max_iterations=5)
    assert not gain.proved
    assert gain.lower - 1e-9 <= true <= gain.upper + 1e-9
    assert "not proved" in str(gain)


@pytest.mark.parametrize(
    ("node", "before", "message"),
    [
        ("result", "test", "cycle test -> result -> test"),
        ("sale", "test", "cycle test -> .*sale -> test"),
        ("test", "test", "cycle test -> test"),
        (["oil", "market"], "test", "separate arguments"),
        ("oil", "result", "name the decision"),
        ("oil_sales", "sale", "is a utility"),
    ],
)
def test_bad_information(node, before, message):
    with pytest.raises(memid.ModelError, match=message):
        memid.value_of_information(oil_wildcatter(), node, before=before)
