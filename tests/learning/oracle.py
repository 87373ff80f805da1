"""Sampling and enumeration, in code that shares nothing with the learner."""

import itertools
import math

import numpy as np

import memid


def draw(network, size, rng, missing=0.0):
    """Sample columns of state names. Decisions are taken at random."""
    codes = {}
    for node in network.nodes:
        if node.kind == "decision":
            codes[node.name] = rng.integers(len(node.states), size=size)
        elif node.kind == "chance":
            rows = node.table[tuple(codes[parent] for parent in node.parents)]
            codes[node.name] = (rng.random((size, 1)) > rows.cumsum(-1)[..., :-1]).sum(-1)
    return {
        name: [
            None if network[name].table is not None and rng.random() < missing else state
            for state in np.array(network[name].states)[column].tolist()
        ]
        for name, column in codes.items()
    }


def completions(diagram, record):
    """Yield every joint state that agrees with a record, with its probability."""
    nodes = [node for node in diagram.nodes if node.states]
    choices = [
        range(len(n.states)) if record.get(n.name) is None else [n.states.index(record[n.name])]
        for n in nodes
    ]
    for states in itertools.product(*choices):
        at = dict(zip((n.name for n in nodes), states, strict=True))
        cells = {n.name: tuple(at[m] for m in (*n.parents, n.name)) for n in nodes}
        chance = [n.table[cells[n.name]] for n in nodes if n.kind == "chance"]
        yield cells, math.prod(chance)


def rows(data):
    return [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]


def log_likelihood(diagram, data):
    return sum(math.log(sum(p for _, p in completions(diagram, record))) for record in rows(data))


def expected_counts(diagram, data):
    """The E-step by enumeration, for each node. Nodes with no observed effect add nothing."""
    counts = {n.name: np.zeros(n.table.shape) for n in diagram.nodes if n.kind == "chance"}
    for record in rows(data):
        matters = {name for name, state in record.items() if state is not None}
        for node in reversed(diagram.nodes):
            if node.name in matters and node.kind == "chance":
                matters.update(node.parents)
        joint = list(completions(diagram, record))
        total = sum(p for _, p in joint)
        for cells, p in joint:
            for name in matters.intersection(counts):
                counts[name][cells[name]] += p / total
    return counts


def random_model(rng):
    """A small diagram with a decision, some shared tables and some shared rows."""
    d = memid.InfluenceDiagram()
    donors = {}
    for number in range(6):
        name, size = f"x{number}", int(rng.choice([1, 2, 2, 2, 3]))
        parents = rng.permutation(list(d))[: rng.integers(3)].tolist()
        if number == 2:
            d.add_decision(name, size, parents=parents)
            continue
        shape = (*(len(d[p].states) for p in parents), size)
        if shape in donors and rng.random() < 0.7:
            d.add_chance(name, size, parents=parents)
            d.share([donors[shape], name])
        else:
            d.add_chance(name, size, parents=parents, table=rng.dirichlet([2] * size, shape[:-1]))
            donors[shape] = name
    d.add_chance("switch", 3, table=[0.3, 0.3, 0.4])
    d.add_chance("lamp", 2, parents=["switch"], table=[[0.2, 0.8], [0.9, 0.1], [0.2, 0.8]])
    d.share_rows([("lamp", "0"), ("lamp", "2")])
    return d
