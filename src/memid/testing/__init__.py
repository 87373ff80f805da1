"""Oracles, Hypothesis strategies and assertions for testing code that is built on memid."""

from memid.testing.assertions import assert_optimal, assert_sound, assert_value
from memid.testing.generators import diagrams, strategies
from memid.testing.oracle import enumerate_joint, enumerate_optimum, enumerate_value

__all__ = [
    "assert_optimal",
    "assert_sound",
    "assert_value",
    "diagrams",
    "enumerate_joint",
    "enumerate_optimum",
    "enumerate_value",
    "strategies",
]
