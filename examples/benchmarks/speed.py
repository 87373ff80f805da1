"""Time memid beside pyAgrum, on one thread, comparing the answers too.

python examples/benchmarks/speed.py [exact] [small] [em] [tiger] [import] [memory] [cores]
"""

import measure  # isort: skip

import json
import statistics
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pyagrum as gum

import memid
from memid import problems

UAI = measure.SHARED / "benchmarks" / "uai"
LARGE = [
    "pomdp5-6_4_3_5_3",
    "mdp2-8_3_4_5",
    "mdp4-10_3_5_10",
    "ID_from_BN_78_w18d3",
    "ID_from_BN_78_w19d3",
    "rand-c50d5o1-01",
    "rand-c30d9o1-01",
    "rand-c70d7o1-01",
]
gum.setNumberOfThreads(1)


def memid_solver(diagram):
    return lambda: memid.solve(diagram, method="exact").expected_utility


def pyagrum_solver(diagram):
    """Return a call that solves the diagram in pyAgrum, with policies. Converting is not timed."""
    model = memid.to_pyagrum(memid.unshare(diagram))
    order = [node.name for node in diagram.nodes if node.kind == "decision"]

    def solve():
        engine = gum.ShaferShenoyLIMIDInference(model)
        engine.addNoForgettingAssumption(order)
        engine.makeInference()
        for name in order:
            engine.optimalDecision(name)
        return engine.MEU()["mean"]

    return solve


def solve_file(solver, path):
    """Return the added peak memory of a first solve, the median time, and the value."""
    solve, began = solver(memid.read(path)), time.perf_counter()
    values = []
    peak = measure.added_peak(lambda: values.append(solve()))
    first = time.perf_counter() - began
    return peak, *((first, values[0]) if first > 5 else measure.median_time(solve))


def exact():
    ratios = []

    def row(name):
        ours, theirs = (
            measure.in_fresh_process(solve_file, solver, UAI / f"{name}.uai")
            for solver in (memid_solver, pyagrum_solver)
        )
        ratios.append(theirs[1] / ours[1])
        times = f"{ours[1]:.3f} s", f"{theirs[1]:.2f} s", f"{ratios[-1]:.0f}×"
        peaks = f"{ours[0] / 1e6:.0f} MB", f"{theirs[0] / 1e6:.0f} MB"
        return f"`{name}`", *times, *peaks, f"{ours[2]:.6f}", f"{theirs[2]:.6f}"

    header = ["Instance", "memid", "pyAgrum", "Faster", "memid adds", "pyAgrum adds"]
    measure.print_table([*header, "memid's value", "pyAgrum's value"], map(row, LARGE))
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.0f}×, least {min(ratios):.0f}×")


def small():
    folder, results = measure.SHARED / "models", []
    for entry in json.loads((folder / "manifest.json").read_text(encoding="utf-8")):
        if entry["meu_no_forgetting"] is None:
            continue
        with warnings.catch_warnings(action="ignore"):
            diagram = memid.read(folder / entry["file"], no_forgetting=True)
        try:
            theirs, their_value = measure.median_time(pyagrum_solver(diagram), runs=15, patience=2)
        except (gum.GumException, memid.FormatError):
            print(f"pyAgrum cannot solve {entry['file']}")
            continue
        ours, value = measure.median_time(memid_solver(diagram), runs=15)
        results.append((ours / theirs, ours, theirs))
        agrees = "" if np.isclose(value, their_value, rtol=1e-6) else f" (pyAgrum: {their_value:g})"
        print(f"{entry['file']}: {1e3 * ours:.2f} ms, pyAgrum {1e3 * theirs:.2f} ms{agrees}")
    ratios, ours, theirs = zip(*results, strict=True)
    print(
        f"\n{len(ratios)} files: median {1e3 * statistics.median(ours):.2f} ms against "
        f"{1e3 * statistics.median(theirs):.2f} ms; time ratio: median "
        f"{statistics.median(ratios):.2f}, worst {max(ratios):.2f}, "
        f"{sum(ratio <= 2 for ratio in ratios)} at most 2; in all {sum(ours) / sum(theirs):.2f}"
    )


def pyagrum_em(diagram, start):
    """Return a call that takes one step of Algorithm 2 on LazyPropagation, and its network."""
    network, utilities = gum.BayesNet(), [n for n in diagram.nodes if n.kind == "utility"]
    scale = max(np.ptp(node.table) for node in utilities)

    def fill(name, table):
        # pyAgrum's first variable changes fastest, and parents were added in reverse.
        network.cpt(name).fillWith(np.ravel(table).tolist())

    for node in diagram.nodes:
        network.add(gum.RangeVariable(node.name, "", 0, (len(node.states) or 2) - 1))
        for parent in reversed(node.parents):
            network.addArc(parent, node.name)
        table = start[node.name].table if node.has_policy else node.table
        if node.kind == "utility":
            reward = (table - table.min()) / scale
            table = np.stack([1 - reward, reward], axis=-1)
        fill(node.name, table)
    families = {name: [*policy.parents, name] for name, policy in start.items()}

    def step():
        engine = gum.LazyPropagation(network)
        for family in families.values():
            engine.addJointTarget(set(family))
        counts = dict.fromkeys(families, 0.0)
        for node in utilities:
            engine.setEvidence({node.name: 1})
            engine.makeInference()
            weight = engine.evidenceProbability()
            for name, family in families.items():
                joint = engine.jointPosterior(set(family)).reorganize(family[::-1])
                counts[name] = counts[name] + weight * joint.toarray()
        tables = {}
        for name, count in counts.items():
            totals = count.sum(axis=-1, keepdims=True)
            old = np.array(network.cpt(name).toarray())
            tables[name] = np.divide(count, totals, out=old, where=totals > 0)
            fill(name, tables[name])
        return tables

    return step


def em_step_time(diagram, restarts, steps=200):
    """The time of one step, as the difference between a long run and one with no steps."""
    run = partial(memid.solve, diagram, method="em", restarts=restarts, tolerance=0)
    long, short = (measure.median_time(partial(run, max_iterations=n))[0] for n in (steps, 0))
    return (long - short) / steps / restarts


def em():
    def row(name, diagram):
        rng = np.random.default_rng(0)
        shapes = {name: policy.table.shape for name, policy in full_tables(diagram).items()}
        start = memid.Strategy(
            diagram, {n: rng.dirichlet([1] * s[-1], s[:-1]) for n, s in shapes.items()}
        )
        step = pyagrum_em(diagram, start)
        ours = memid.m_step(diagram, start, memid.e_step(diagram, start, one_pass=True))
        error = max(np.abs(ours[name].table - table).max() for name, table in step().items())
        theirs, _ = measure.median_time(step)
        single, batch = em_step_time(diagram, 1), em_step_time(diagram, 16)
        return (
            name,
            f"{1e3 * theirs:.1f} ms",
            f"{1e3 * single:.2f} ms ({theirs / single:.0f}×)",
            f"{1e3 * batch:.3f} ms ({theirs / batch:.0f}×)",
            f"{error:.0e}",
        )

    def full_tables(diagram):
        first = {
            node.name: lambda *_, state=node.states[0]: state
            for node in diagram.nodes
            if node.has_policy
        }
        return memid.Strategy(diagram, first)

    diagrams = {
        f"Random, {chance} + {decisions} nodes": problems.random_diagram(
            chance, decisions
        ).with_memory(2)
        for chance, decisions in [(40, 4), (40, 13), (60, 4), (60, 13)]
    }
    diagrams["Tiger, 20 steps, 5 states"] = problems.tiger(20).with_memory(5)
    header = ["Diagram", "pyAgrum", "memid", "Each of 16 restarts", "Tables differ by"]
    measure.print_table(header, (row(*item) for item in diagrams.items()))


def tiger():
    """Time the default solver until it is within 0.01% of the optimum of 100 steps."""
    theirs, value = measure.median_time(pyagrum_solver(problems.tiger(9)), runs=1)
    print(f"pyAgrum, 9 steps: {value:.6f} in {theirs:.1f} s")
    diagram = problems.tiger(100)
    for options in ({}, {"memory_states": 8, "layout": "controller"}):
        for share in (6, 3, 1.5):
            solutions = [
                memid.solve(diagram, time_limit=theirs / share, rng=s, **options) for s in range(5)
            ]
            values = sorted(solution.expected_utility for solution in solutions)
            reached = sum(value >= 107.077457 * (1 - 1e-4) for value in values)
            print(f"memid {options}, 100 steps in {theirs / share:.1f} s: ", end="")
            print(f"median {values[2]:.4f}, {reached}/5 within 0.01%")
            if reached >= 3:
                break


def imports():
    ours, theirs = (
        measure.median_time(
            partial(subprocess.run, [sys.executable, "-c", code], check=True), runs=15
        )[0]
        for code in ("import memid", "import numpy, networkx")
    )
    print(f"import memid {ours:.3f} s, numpy and networkx {theirs:.3f} s: {ours / theirs:.2f}×")


def memory():
    def row(name, diagram, method):
        plan = memid.plan(diagram, method=method)
        options = {} if method == "exact" else {"restarts": 1, "max_iterations": 1}
        limit = int(1.05 * plan.bytes)
        peak = measure.traced_peak(
            partial(memid.solve, diagram, method=method, max_bytes=limit, **options)
        )
        return (
            name,
            method,
            f"{plan.bytes / 1e6:.0f} MB",
            f"{peak / 1e6:.0f} MB",
            f"{peak / plan.bytes:.2f}",
        )

    cases = [
        (f"`{name}`", memid.read(UAI / f"{name}.uai"), "exact")
        for name in (
            "mdp5-16_3_8_10",
            "pomdp4-4_4_2_2_5",
            "rand-c50d15o1-03",
            "ID_from_BN_0_w32d11",
        )
    ]
    pomdp = memid.read(UAI / "pomdp8-14_9_3_12_4.uai").with_memory(2)
    cases += [("`pomdp8`, 2 states", pomdp, method) for method in ("em", "search")]
    long = problems.tiger(20).with_memory(200)
    cases += [("Tiger, 20 steps, 200 states", long, method) for method in ("em", "search")]
    measure.print_table(
        ["Diagram", "Method", "Planned", "Measured", "Ratio"], (row(*case) for case in cases)
    )


def cores():
    diagram = problems.dec_tiger(10).with_memory(4, layout="controller")
    run = partial(memid.solve, diagram, method="search", restarts=8, max_iterations=25)
    alone, first = measure.median_time(run, runs=3, patience=30)
    with ProcessPoolExecutor(2) as pool:
        spread, second = measure.median_time(partial(run, executor=pool), runs=3, patience=30)
    same = "the same" if first == second else "a DIFFERENT"
    print(f"One process {alone:.1f} s, two {spread:.1f} s: {alone / spread:.2f}×, {same} solution")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (exact, small, em, tiger, memory, cores)}
    parts["import"] = imports
    for name in sys.argv[1:] or parts:
        parts[name]()
