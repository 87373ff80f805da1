"""Exact inference: plan once from the structure, then propagate arrays."""
