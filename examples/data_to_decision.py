"""From drilling records to advice, and how sure that advice is as the records pile up.

The records are simulated from the oil wildcatter's own tables. How much oil a site has, and what
the seismic test says about it, are then learned back from them.
"""

import numpy as np

import memid

TRUTH = memid.problems.oil_wildcatter()


def survey(sites, rng):
    """Simulate sites that were tested, and then drilled whatever the result."""
    oil = rng.choice(3, size=sites, p=TRUTH["oil"].table)
    result = rng.multinomial(1, TRUTH["result"].table[1, oil]).argmax(axis=1)
    return {
        "oil": np.array(TRUTH["oil"].states)[oil],
        "test": ["yes"] * sites,
        "result": np.array(TRUTH["result"].states)[result],
    }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    # Pseudo-counts of 0 say what cannot happen: a result without a test, or none after one.
    prior = {"result": [[[0, 0, 0, 1]] * 3, [[1, 1, 1, 0]] * 3]}
    learned = memid.learn(TRUTH, survey(20, rng), prior=prior)
    print("After 20 sites", memid.parameter_uncertainty(learned), sep="\n")
    learned = learned.update(survey(980, rng))
    print("\nAfter 1,000 sites", memid.parameter_uncertainty(learned), sep="\n")
    print(f"\nWith the true tables the best value is {memid.solve(TRUTH).expected_utility:.6g}.")
