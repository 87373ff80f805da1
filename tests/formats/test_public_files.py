"""Real files from other tools, against their reference answers."""

import itertools
import warnings

import numpy as np
import pytest

import memid
from memid import FormatError, MemidWarning
from tests.reference import SHARED, manifest, needs_shared

pytestmark = needs_shared

MODELS = {entry["file"]: entry for entry in manifest("models")}
BENCHMARKS = {entry["file"]: entry for entry in manifest("benchmarks")}
ANSWERED = [f for f, e in MODELS.items() if e["meu_no_forgetting"] is not None or "queries" in e]

CAUSES = {
    "maux": "'V' is a <maux>",
    "dynamic": "<dynamic>",
    "class": "'class'",
    "no-tables": "'Oil' has no table",
    "imposed-policy": "'D' has an imposed policy",
}
WARNINGS = {"rows-far-from-1": "rescaled", "decisions-not-totally-ordered": "order"}


@pytest.mark.parametrize("file", ANSWERED)
def test_models_give_their_answers(file):
    entry = MODELS[file]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MemidWarning)
        d = memid.read(SHARED / "models" / file)
    expected = [word for feature, word in WARNINGS.items() if feature in entry["features"]]
    assert len(caught) == len(expected)
    assert all(word in str(w.message) for word, w in zip(expected, caught, strict=True))

    assert [node.name for node in d.nodes if node.kind == "decision"] == entry["decision_order"]
    if entry["meu_no_forgetting"] is not None:
        value = memid.solve(d, method="exact").expected_utility
        assert value == pytest.approx(entry["meu_no_forgetting"], rel=1e-6)
    for query in entry.get("queries", ()):
        found = memid.marginals(d, nodes=[query["target"]], evidence=query["evidence"])
        assert found[query["target"]] == pytest.approx(query["posterior"], rel=1e-6)


@pytest.mark.parametrize("file", [file for file in ANSWERED if MODELS[file]["chance"] < 30])
def test_models_survive_every_writer(tmp_path, file):
    with warnings.catch_warnings(action="ignore", category=MemidWarning):
        d = memid.read(SHARED / "models" / file)
    for name in ("m.json", "m.xdsl", "m.bifxml", "m.net"):
        memid.write(d, tmp_path / name)
        assert memid.read(tmp_path / name) == d


@pytest.mark.parametrize("file", sorted(set(MODELS) - set(ANSWERED)))
def test_the_other_models_are_refused_by_name(file):
    [cause] = [text for feature, text in CAUSES.items() if feature in MODELS[file]["features"]]
    with pytest.raises(FormatError, match=cause):
        memid.read(SHARED / "models" / file)


@pytest.mark.parametrize(
    "file",
    [
        "uai/ID_from_BN_78_w18d3.uai",
        "uai/mdp1-4_2_2_5.uai",
        "uai/pomdp2-2_2_2_2_3.uai",
        "uai/rand-c30d3o1-01.uai",
        "limid/pig-4.limid",
    ],
)
def test_benchmark_optima(file):
    [optimum] = {
        reference["value"]
        for reference in BENCHMARKS[file]["references"]
        if (reference["kind"], reference["setting"]) == ("optimum", "no-forgetting")
    }
    d = memid.read(SHARED / "benchmarks" / file, no_forgetting=True)
    assert memid.solve(d, method="exact").expected_utility == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("file", [file for file in BENCHMARKS if file.endswith("pomdp")])
def test_the_best_constant_action_of_each_process(file):
    """The reference is for an infinite horizon, which one linear solve gives from our tables."""
    d = memid.read(SHARED / "benchmarks" / file, horizon=2, discount=1)
    discount = 0.9 if file.endswith(".dpomdp") else 0.95
    start, moves, rewards = (d[name].table for name in ("state_1", "state_2", "reward_1"))
    values = [
        start @ np.linalg.solve(np.eye(len(start)) - discount * moves[:, *a], rewards[:, *a])
        for a in np.ndindex(rewards.shape[1:])
    ]
    expected = BENCHMARKS[file]["baselines"]["best_constant_action"]
    assert max(values) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["dectiger", "broadcastChannel"])
def test_two_steps_of_each_team_problem(name):
    """Enumerate each agent's first action, and its second for each observation."""
    file = f"dpomdp/{name}.dpomdp"
    d = memid.read(SHARED / "benchmarks" / file, horizon=2, discount=1)
    choices = []
    for agent in "01":
        first, second = d[f"action_{agent}_1"], d[f"action_{agent}_2"]
        seen = d[second.parents[0]].states
        choices.append(
            [
                {first.name: action, second.name: dict(zip(seen, replies, strict=True))}
                for action, *replies in itertools.product(first.states, repeat=1 + len(seen))
            ]
        )
    best = max(
        memid.expected_utility(d, memid.Strategy(d, a | b)) for a, b in itertools.product(*choices)
    )
    references = {r["setting"]: r["value"] for r in BENCHMARKS[file]["references"]}
    assert best == pytest.approx(references["horizon 2, discount 1"])
