"""Solvers, and `solve`, which chooses among them."""
