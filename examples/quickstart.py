"""Solve a model file, or a built-in problem, and print the strategy.

python examples/quickstart.py [MODEL_FILE]
"""

import sys

import memid

diagram = memid.read(sys.argv[1]) if len(sys.argv) > 1 else memid.problems.oil_wildcatter()
solution = memid.solve(diagram)
print(diagram, solution, solution.strategy, sep="\n\n")
