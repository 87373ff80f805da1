"""Array operations whose axes are worked out once, when a circuit is planned.

A variable is an integer, and a scope names the variable of each axis. Each function here takes
scopes, and returns a kernel that takes arrays, together with the scope of its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from memid.model.nodes import Array

Scope: TypeAlias = tuple[int, ...]
Sizes: TypeAlias = Mapping[int, int]
Kernel: TypeAlias = Callable[..., Array]

BATCH = -1
"""The variable of the axis for restarts or records. Its size may change from run to run,
and an input whose batch has one member stands for all of them."""


def volume(scope: Iterable[int], sizes: Sizes) -> int:
    """Return the number of entries in a table."""
    return math.prod(map(sizes.__getitem__, scope))


def contraction(
    small: Scope, large: Scope, keep: Collection[int], sizes: Sizes
) -> tuple[Kernel, Scope]:
    """Multiply two tables and sum out the variables, common to both, that are not in `keep`.

    This is one stack of matrix products, so the table over all the variables is never built.
    Axes stay in the large operand's order where they can, which makes moving them cheap.
    """
    batch = [BATCH] if BATCH in small and BATCH in large else []
    stack = [v for v in large if v in small and v in keep and v != BATCH]
    inner = [v for v in large if v in small and v not in keep]
    rows = [v for v in small if v not in large]
    columns = [v for v in large if v not in small]
    order_a, shape_a = _grouped(small, (batch, stack, rows, inner), sizes)
    order_b, shape_b = _grouped(large, (batch, stack, inner, columns), sizes)
    scope = (*batch, *stack, *rows, *columns)
    shape = _shape(scope, sizes)
    product = np.matmul if inner else np.multiply

    def kernel(a: Array, b: Array) -> Array:
        a, b = a.transpose(order_a).reshape(shape_a), b.transpose(order_b).reshape(shape_b)
        result: Array = product(a, b)
        return result.reshape(shape)

    return kernel, scope


def summation(source: Scope, keep: Collection[int], sizes: Sizes) -> tuple[Kernel, Scope]:
    """Sum out all but `keep`, as a product with ones: `sum` is slow over many short axes."""
    scope = tuple(v for v in source if v in keep)
    order, matrix = _grouped(source, ([v for v in source if v not in keep], scope), sizes)
    shape = _shape(scope, sizes)

    def kernel(a: Array) -> Array:
        a = a.transpose(order).reshape(matrix)
        return (np.ones(len(a)) @ a).reshape(shape)

    return kernel, scope


def alignment(source: Scope, target: Scope) -> Kernel:
    """View a table with the axes of `target`. Those that it lacks get the length 1."""
    order = [source.index(v) for v in target if v in source]
    index = (*(slice(None) if v in source else None for v in target), ...)
    return lambda a: a.transpose(order)[index]


def elementwise(function: Kernel, first: Scope, second: Scope, scope: Scope) -> Kernel:
    """Apply a broadcasting function to two tables, with the result's axes in `scope`."""
    align_a, align_b = alignment(first, scope), alignment(second, scope)
    return lambda a, b: np.asarray(function(align_a(a), align_b(b)))


def quotient(a: Array, b: Array) -> Array:
    """Divide, where `a` is zero wherever `b` is, and take 0 / 0 as 0."""
    return a / np.where(b == 0, 1.0, b)


def _grouped(
    scope: Scope, groups: Sequence[Sequence[int]], sizes: Sizes
) -> tuple[list[int], list[int]]:
    """Return the transposition and the shape that make each group of variables one axis."""
    order = [scope.index(v) for group in groups for v in group]
    return order, [-1 if BATCH in group else volume(group, sizes) for group in groups]


def _shape(scope: Scope, sizes: Sizes) -> list[int]:
    return [-1 if v == BATCH else sizes[v] for v in scope]
