import dataclasses
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import memid
from memid import FormatError, ModelError
from memid.model.strategy import from_tables
from tests.formats.generators import assert_same_bits, diagrams, distributions
from tests.formats.support import SAMPLES, edited, picnic


def version_1_solution():
    """What `solution-v1.json` holds. That file is frozen: every later release must open it."""
    d = memid.InfluenceDiagram(no_forgetting=False)
    d.add_chance("sky", ["clear", "grey", "föhn"], table=[0.5, 0.5, 0])
    d.add_chance("sign", 2, parents=["sky"], table=[[0.1, 0.9], [2 / 3, 1 / 3], [0.1, 0.9]])
    d.add_chance("echo", 2, parents=["sky"])
    d.share(["sign", "echo"])
    d.share_rows([("sign", ["clear"]), ("sign", ["föhn"])])
    d.add_memory("note", 2, parents=["sign"], agent="ann")
    allowed = [[True, True], [True, False], [True, True]]
    d.add_decision("go", ["stay", "leave"], parents=["sky"], agent="bob", allowed=allowed)
    d.add_utility("joy", parents=["sky", "go"], table=[[0, 5], [1, -1e23], [0, 0]])
    d.add_utility("bonus", table=0.25)
    strategy = from_tables(
        d,
        {"note": (), "go": ("sky",)},
        {"note": np.array([0.25, 0.75]), "go": np.array([[0.0, 1], [1, 0], [1, 0]])},
        {"note": np.array(True), "go": np.array([True, True, False])},
    )
    return memid.Solution(
        diagram=d,
        strategy=strategy,
        expected_utility=3.25,
        upper_bound=math.inf,
        status="limit",
        method="em",
        history=(1.0, 3.25),
        restart_values=(3.25, 3.0),
        notes=("Two restarts.",),
    )


def test_version_1_still_opens():
    solution, expected = memid.read(SAMPLES / "solution-v1.json"), version_1_solution()
    assert solution == expected
    assert solution.strategy["go"].reachable.tolist() == [True, True, False]
    assert solution.strategy.play(agent="bob").act(sky="clear") == "leave"
    assert memid.expected_utility(solution.diagram, solution.strategy) == pytest.approx(3.25)
    assert memid.read(SAMPLES / "diagram-v1.json") == picnic()
    assert memid.read(SAMPLES / "strategy-v1.json") == expected.strategy


def test_the_layout_is_stable(tmp_path):
    memid.write(version_1_solution(), tmp_path / "s.json")
    assert (tmp_path / "s.json").read_text(encoding="utf-8") == edited("solution-v1.json")


def test_every_field_is_saved():
    saved = json.loads(edited("solution-v1.json"))["solution"]
    assert set(saved) == {field.name for field in dataclasses.fields(memid.Solution)}
    keys = {key for node in saved["diagram"]["nodes"] for key in node}
    assert keys == {field.name for field in dataclasses.fields(memid.Node)}


@given(diagrams(rich=True), st.data())
def test_round_trips(tmp_path_factory, d, data):
    path = tmp_path_factory.getbasetemp() / "round.json"
    memid.write(d, path)
    assert_same_bits(memid.read(path), d)

    policies = {}
    for node in d.nodes:
        if node.has_policy:
            shape = [len(d[name].states) for name in (*node.parents, node.name)]
            free = node.allowed is None
            table = distributions(data.draw, tuple(shape)) if free else node.allowed * 1.0
            policies[node.name] = table / table.sum(axis=-1, keepdims=True)
    strategy = memid.Strategy(d, policies)
    memid.write(strategy, path)
    assert_same_bits(memid.read(path), strategy)
    assert memid.read(path).observable == strategy.observable


def restricted():
    """Two steps in which each growl forbids the action that would pay most."""
    t = memid.TimeSlices()
    t.add_chance("growl", 2, table=[0.4, 0.6])
    t.add_decision("action", 3, parents=["growl"], allowed=[[1, 0, 1], [1, 1, 0]])
    t.add_utility("reward", parents=["growl", "action"], table=[[0, 9, 1], [0, 2, 9]])
    return t.unroll(2)


@pytest.mark.parametrize(
    "d",
    [memid.problems.tiger(3), memid.problems.dec_tiger(2), restricted()],
    ids=["tiger", "team", "allowed"],
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "exact"},
        {"method": "em", "memory_states": 2, "max_iterations": 5},
        {"method": "search", "memory_states": 2, "layout": "controller", "time_limit": 0.1},
        {"method": "em", "memory_states": 2, "stationary": True, "max_iterations": 5},
    ],
    ids=str,
)
def test_a_solvers_solution_round_trips(tmp_path, d, options):
    solution = memid.solve(d, **options)
    memid.write(solution, tmp_path / "s.json")
    loaded = memid.read(tmp_path / "s.json")
    assert (loaded, str(loaded.strategy)) == (solution, str(solution.strategy))


def test_repeated_tables_are_written_and_held_once(tmp_path):
    d = memid.read(SAMPLES / "machine.pomdp", horizon=20, discount=1).with_memory(
        2, stationary=True
    )
    memid.write(d, tmp_path / "m.json.gz")
    loaded = memid.read(tmp_path / "m.json.gz")
    assert loaded == d
    assert loaded["reward_1"].table is loaded["reward_20"].table


def test_options_override_a_saved_diagram(tmp_path):
    d = memid.read(SAMPLES / "diagram-v1.json", no_forgetting=False)
    assert d == picnic(no_forgetting=False)
    with pytest.raises(ModelError, match="holds a Solution"):
        memid.read(SAMPLES / "solution-v1.json", no_forgetting=False)
    memid.write(version_1_solution().diagram, tmp_path / "m.json")
    with pytest.raises(ModelError, match="'note' is a memory node"):
        memid.read(tmp_path / "m.json", no_forgetting=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2, "novelty": 0', "version 2.*newer.*upgrade"),
        ('"format": "memid"', '"format": "other"', "not a memid file"),
        ('"allowed"', '"alowed"', "'go'.*did you mean 'allowed'"),
        ('"name": "bonus"', '"name": "bonus", "parents": [], "parents": []', "given twice"),
        ("[0.5, 0.5, 0.0]", "[0.5, 0.4, 0.0]", "'sky'.*sum to 0.9"),
        ("[0.5, 0.5, 0.0]", "[0.5, 0.5, false]", "'sky'.*row 1"),
        ("[0.5, 0.5, 0.0]", "[0.5, 0.5, NaN]", "'sky'.*finite"),
        ('"same_as": "sign"', '"same_as": "sky"', "'echo'.*'sky' is no earlier node"),
        ('"leave",\n            "stay"', '"leave", "leave"', "'go'.*not allowed"),
        ('"limit"', '"best"', "'status' cannot be 'best'"),
    ],
)
def test_bad_files(read_text, old, new, message):
    with pytest.raises(FormatError, match=message):
        read_text("s.json", edited("solution-v1.json", (old, new)))


def test_what_could_not_be_opened_is_not_saved(tmp_path):
    broken = dataclasses.replace(version_1_solution(), diagram=picnic())
    with pytest.raises(FormatError, match="policy for 'note'"):
        memid.write(broken, tmp_path / "s.json")
    assert not list(tmp_path.iterdir())
