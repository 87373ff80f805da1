"""When does a hierarchical prior beat both one table for all courses and a table for each?

Twelve simulated courses grade alike, but not the same. Each method learns from a few students a
course, and is scored on 200 others. Needs SciPy.
"""

import numpy as np

import memid

COURSES, HELD_OUT, SCHOOLS = 12, 200, 5
TYPICAL = np.array([[0.15, 0.35, 0.5], [0.6, 0.3, 0.1]])
LIKENESS = 15  # Each course's rows are drawn from Dirichlet(LIKENESS * TYPICAL).


def school(table_per):
    plates = memid.Plates(["course"])
    plates.add_plate("student", within="course")
    plates.add_chance("intelligence", ["low", "high"], plates=["student"], table=[0.5, 0.5])
    plates.add_chance(
        "grade", ["A", "B", "C"], plates=["student"], parents=["intelligence"], table_per=table_per
    )
    return plates


def enrol(tables, students, rng):
    """Simulate one row for each student."""
    course = np.repeat(np.arange(COURSES), students)
    intelligence = rng.integers(2, size=len(course))
    grade = rng.multinomial(1, tables[course, intelligence]).argmax(axis=1)
    return {
        "course": course,
        "intelligence": np.array(["low", "high"])[intelligence],
        "grade": np.array(["A", "B", "C"])[grade],
    }


def losses(students, rng):
    """Return each method's log loss for a held-out grade, in nats."""
    tables = np.stack([rng.dirichlet(LIKENESS * row, size=COURSES) for row in TYPICAL], axis=1)
    seen, held_out = enrol(tables, students, rng), enrol(tables, HELD_OUT, rng)
    known = ["intelligence"]
    methods = [
        memid.learn(school([]), seen, fixed=known),
        memid.learn(school(["course"]), seen, fixed=known),
        memid.learn(school(["course"]), seen, fixed=known, hierarchical=["grade"]),
    ]
    # Every student's intelligence costs log 2 under every method; take that off.
    return [-m.score(held_out) / (COURSES * HELD_OUT) - np.log(2) for m in methods]


if __name__ == "__main__":
    print("Students a course | One table | Separate | Hierarchical")
    for students in (2, 10, 30, 200):
        one, separate, hierarchical = np.mean(
            [losses(students, np.random.default_rng(seed)) for seed in range(SCHOOLS)], axis=0
        )
        print(f"{students:17} | {one:9.4f} | {separate:8.4f} | {hierarchical:12.4f}")
