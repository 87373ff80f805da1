from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memid
from memid import testing
from memid.problems import dec_tiger, pigs, tiger
from tests.cases import CASES


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_oracle_gives_the_reference_values(case):
    assert testing.enumerate_optimum(case.build()) == pytest.approx(case.no_forgetting)
    as_drawn = case.build(no_forgetting=False)
    assert testing.enumerate_optimum(as_drawn) == pytest.approx(case.as_drawn)


def test_the_oracle_solves_a_team():
    assert testing.enumerate_optimum(dec_tiger(2)) == pytest.approx(-4)


@pytest.mark.parametrize("d", [tiger(100), pigs(5).with_memory(3)], ids=["outcomes", "strategies"])
def test_the_oracle_refuses_large_diagrams(d):
    with pytest.raises(memid.TooLargeError, match="enumerate"):
        testing.enumerate_optimum(d)


def test_the_oracle_refuses_shared_policies():
    with pytest.raises(memid.ModelError, match="shares its policy"):
        testing.enumerate_optimum(tiger(2).with_memory(2, stationary=True))


@given(testing.diagrams(no_forgetting=True), st.data())
def test_no_drawn_strategy_beats_the_optimum(d, data):
    strategy = data.draw(testing.strategies(d, deterministic=True))
    assert all(policy.is_deterministic for policy in strategy.values())
    assert testing.enumerate_value(d, strategy) <= testing.enumerate_optimum(d) + 1e-9


def test_assertions_catch_each_false_claim():
    d = tiger(2)
    s, uniform = memid.solve(d), memid.Strategy.uniform(d)
    poor = replace(s, strategy=uniform, expected_utility=memid.expected_utility(d, uniform))
    for message, false in {
        "worth -2, not 5": replace(s, expected_utility=5),
        "bound -3 is below": replace(s, upper_bound=-3),
        "is 'optimal' at": poor,
    }.items():
        with pytest.raises(AssertionError, match=message):
            testing.assert_sound(d, false)
    with pytest.raises(AssertionError, match="the optimum is -2"):
        testing.assert_optimal(d, uniform)
