"""Diagrams with awkward names and numbers."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import memid

AWKWARD = ["node", "Net", "a b", "a_b", " a", "0", "state_0", '"', "\\", "<&>]]>", "%", "\n", "é"]
NAMES = st.sampled_from([*AWKWARD, "\ud800", "\ufffd"]) | st.text(min_size=1, max_size=4)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
WEIGHTS = st.sampled_from([0.0, 1.0, 5e-324, 1 / 3]) | st.floats(0, 1)


def distributions(draw, shape):
    weights = draw(arrays(float, shape, elements=WEIGHTS))
    weights[..., 0] += weights.sum(axis=-1) < 1e-3
    return weights / weights.sum(axis=-1, keepdims=True)


@st.composite
def diagrams(draw, no_forgetting=None, rich=False):
    """With `rich`, use agents, memory, forbidden actions, sharing and missing tables too."""
    d = memid.InfluenceDiagram(
        no_forgetting=draw(st.booleans() if no_forgetting is None else no_forgetting)
    )
    kinds = ["chance", "decision", "utility"] + ["memory"] * (rich and not d.no_forgetting)
    for name in draw(st.lists(NAMES, min_size=1, max_size=6, unique=True)):
        variables = [node.name for node in d.nodes if node.states]
        parents = draw(st.permutations(variables))[: draw(st.integers(0, 3))]
        states = draw(st.lists(NAMES | st.just(""), min_size=1, max_size=3, unique=True))
        shape = (*(len(d[parent].states) for parent in parents), len(states))
        kind = draw(st.sampled_from(kinds))
        agent = draw(st.sampled_from([None, "", "a b"])) if rich else None
        extra = rich and draw(st.booleans())
        if kind == "utility":
            d.add_utility(
                name, parents=parents, table=draw(arrays(float, shape[:-1], elements=NUMBERS))
            )
        elif kind == "memory":
            d.add_memory(name, states, parents=parents, agent=agent)
        elif kind == "decision":
            allowed = distributions(draw, shape) > 0 if extra else None
            d.add_decision(name, states, parents=parents, agent=agent, allowed=allowed)
        else:
            table = None if extra and draw(st.booleans()) else distributions(draw, shape)
            d.add_chance(name, states, parents=parents, table=table)
            if extra:
                d.add_chance(f"{name}'s twin", states, parents=parents)
                d.share([name, f"{name}'s twin"])
    return d


def assert_same_bits(found, expected):
    """Compare two diagrams or two strategies, down to the sign of a zero."""
    assert found == expected
    for name in expected:
        if expected[name].table is not None:
            assert found[name].table.tobytes() == np.asarray(expected[name].table).tobytes()
