"""Show that time and memory grow linearly with the horizon, on tiger with 5 memory states.

python examples/benchmarks/scaling.py
"""

import measure  # isort: skip

import statistics
from functools import partial

import memid
from memid import problems


def em_step(diagram):
    strategy = memid.Strategy.uniform(diagram)
    memid.m_step(diagram, strategy, memid.e_step(diagram, strategy, one_pass=True))


def from_scratch(steps):
    diagram = problems.tiger(steps).with_memory(5)
    memid.plan(diagram)
    em_step(diagram)


def stages(steps):
    diagram = problems.tiger(steps)
    converted = diagram.with_memory(5)
    solve = partial(memid.solve, converted, restarts=1)
    return {
        "Build": partial(problems.tiger, steps),
        "Convert": partial(diagram.with_memory, 5),
        "Plan": partial(memid.plan, converted),
        "One EM step, with its own plan": partial(em_step, converted),
        "All four": partial(from_scratch, steps),
        "Solve with 10 EM steps": partial(solve, method="em", max_iterations=10),
        "Solve with one greedy climb": partial(solve, method="search", max_iterations=0),
    }


def row(name, short, long):
    # The two sizes take turns, so that a drift in the machine's speed reaches both.
    rounds = [
        (measure.median_time(short, patience=1)[0], measure.median_time(long, runs=1)[0])
        for _ in range(9)
    ]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    peaks = [measure.traced_peak(work) for work in (short, long)]
    return (
        name,
        *(f"{seconds:.3f} s" for seconds in times),
        f"{times[1] / times[0]:.1f}×",
        *(f"{peak / 1e6:.2f} MB" for peak in peaks),
        f"{peaks[1] / peaks[0]:.1f}×",
    )


if __name__ == "__main__":
    short, long = stages(100), stages(1000)
    header = ["Work", "100 steps", "1,000 steps", "Ratio", "100 steps", "1,000 steps", "Ratio"]
    measure.print_table(header, (row(name, short[name], long[name]) for name in short))
