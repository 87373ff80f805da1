"""Influence diagrams with memory states."""

from memid import problems
from memid.errors import FormatError, MemidError, MemidWarning, ModelError, TooLargeError
from memid.formats.files import read
from memid.inference.queries import expected_utility, family_marginals, marginals
from memid.model.diagram import InfluenceDiagram
from memid.model.nodes import Node
from memid.model.policy import Policy
from memid.model.slices import TimeSlices
from memid.model.solution import Solution
from memid.model.strategy import Strategy

__all__ = [
    "FormatError",
    "InfluenceDiagram",
    "MemidError",
    "MemidWarning",
    "ModelError",
    "Node",
    "Policy",
    "Solution",
    "Strategy",
    "TimeSlices",
    "TooLargeError",
    "expected_utility",
    "family_marginals",
    "marginals",
    "problems",
    "read",
]
