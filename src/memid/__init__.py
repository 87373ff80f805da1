"""Influence diagrams with memory states."""

from memid import problems
from memid.analysis.uncertainty import ParameterUncertainty, parameter_uncertainty
from memid.errors import FormatError, MemidError, MemidWarning, ModelError, TooLargeError
from memid.formats.conversions import from_pgmpy, from_pyagrum, to_networkx, to_pyagrum
from memid.formats.files import read, write
from memid.inference.queries import expected_utility, family_marginals, marginals
from memid.learning.learn import learn
from memid.learning.learned import Learned
from memid.model.diagram import InfluenceDiagram
from memid.model.nodes import Node
from memid.model.plates import Plates
from memid.model.policy import Policy
from memid.model.slices import TimeSlices
from memid.model.solution import Solution
from memid.model.strategy import Strategy
from memid.solvers.em import e_step, m_step
from memid.solvers.plan import Plan, plan
from memid.solvers.solve import solve

__all__ = [
    "FormatError",
    "InfluenceDiagram",
    "Learned",
    "MemidError",
    "MemidWarning",
    "ModelError",
    "Node",
    "ParameterUncertainty",
    "Plan",
    "Plates",
    "Policy",
    "Solution",
    "Strategy",
    "TimeSlices",
    "TooLargeError",
    "e_step",
    "expected_utility",
    "family_marginals",
    "from_pgmpy",
    "from_pyagrum",
    "learn",
    "m_step",
    "marginals",
    "parameter_uncertainty",
    "plan",
    "problems",
    "read",
    "solve",
    "to_networkx",
    "to_pyagrum",
    "write",
]
