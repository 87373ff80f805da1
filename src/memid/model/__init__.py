"""Diagrams, policies, strategies and solutions, as plain values."""
