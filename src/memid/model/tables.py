"""Turn what users write as a table (an array, a mapping or a function) into a checked array."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from memid.errors import ModelError, TooLargeError, format_bytes, listed
from memid.model.nodes import Array, Mask, Node, state_index

if TYPE_CHECKING:
    from memid.model.diagram import InfluenceDiagram

TableLike: TypeAlias = ArrayLike | Mapping[Any, Any] | Callable[..., Any] | Collection[str]

ROUNDING = 1e-5
"""A row this close to summing to 1 is normalised."""
EXACT = 1e-12
"""A row this close to summing to 1 is left alone, so that saving and loading change nothing."""
MAX_ENTRIES = 2**28
MAX_AXES = 32


@dataclass(frozen=True)
class Axes:
    """The named axes of one node's table: its parents, then its own states if it has any."""

    node: str
    parents: tuple[str, ...]
    parent_states: tuple[tuple[str, ...], ...]
    states: tuple[str, ...]

    @property
    def situations(self) -> tuple[int, ...]:
        """The shape of the parents' axes."""
        return tuple(len(states) for states in self.parent_states)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.situations, len(self.states)) if self.states else self.situations

    def given(self, index: Sequence[int]) -> str:
        """Describe a situation for a message: `` given oil='dry'``, or nothing without parents."""
        pairs = zip(self.parents, self.parent_states, index, strict=False)
        text = ", ".join(f"{parent}={states[i]!r}" for parent, states, i in pairs)
        return f" given {text}" if text else ""

    def index(self, situation: object) -> tuple[int, ...]:
        """Locate a situation: the parents' states in order, or a mapping from their names."""
        if isinstance(situation, Mapping):
            if missing := [parent for parent in self.parents if parent not in situation]:
                raise ModelError(
                    f"Node {self.node!r} depends on {listed(missing)}; give its state."
                )
            situation = [situation[parent] for parent in self.parents]
        states = situation if isinstance(situation, tuple | list) else (situation,)
        if len(states) != len(self.parents):
            raise ModelError(
                f"Node {self.node!r}: {situation!r} is not a situation; give one state for each of "
                f"its parents ({listed(self.parents)})."
            )
        try:
            return tuple(map(state_index, self.parents, self.parent_states, states))
        except ModelError as error:
            raise ModelError(f"In the table of {self.node!r}: {error}") from None

    def check_size(self) -> None:
        """Refuse a table past the limits, before it is allocated."""
        entries = math.prod(self.shape)
        if entries > MAX_ENTRIES or len(self.shape) > MAX_AXES:
            raise TooLargeError(
                f"Node {self.node!r}: its table would have {len(self.shape)} axes and take "
                f"{format_bytes(8 * entries)}, past the limit of {MAX_AXES} axes and "
                f"{format_bytes(8 * MAX_ENTRIES)}; give it fewer parents or states."
            )


def axes_of(
    diagram: InfluenceDiagram, node: Node | str, parents: Iterable[str] | None = None
) -> Axes:
    """Return the axes of a node's table, or of a policy for it over other `parents`."""
    node = diagram[node] if not isinstance(node, Node) else node
    names = node.parents if parents is None else tuple(parents)
    return Axes(node.name, names, tuple(diagram[name].states for name in names), node.states)


def probabilities(axes: Axes, table: TableLike) -> Array:
    """Return a table whose rows are distributions, with rounding errors normalised away."""
    values = _numbers(axes, table)
    if values.min() < 0:
        index = first_index(values < 0)
        raise ModelError(
            f"Node {axes.node!r}: the probability of {axes.states[index[-1]]!r}{axes.given(index)} "
            f"is {values[index]:g}; probabilities cannot be negative, so change that row."
        )
    with np.errstate(over="ignore"):
        totals = values.sum(axis=-1, keepdims=True)
    errors = np.abs(totals - 1)
    worst = errors.max()
    if worst > ROUNDING + EXACT:
        index = first_index(errors > ROUNDING + EXACT)
        raise ModelError(
            f"Node {axes.node!r}: probabilities{axes.given(index)} sum to {totals[index]:.9g}; "
            "change that row so it sums to 1."
        )
    return values / np.where(errors > EXACT, totals, 1.0) if worst > EXACT else values


def utilities(axes: Axes, table: TableLike) -> Array:
    """Return a table of finite numbers over the parents."""
    return _numbers(axes, table)


def permissions(axes: Axes, table: TableLike) -> Mask:
    """Return a boolean table that allows at least one action in every situation."""
    values = _numbers(axes, table, names_allowed=True)
    mask: Mask = values == 1
    if (invalid := ~mask & (values != 0)).any():
        index = first_index(invalid)
        raise ModelError(
            f"Node {axes.node!r}: allowed= holds {values[index]:g}{axes.given(index)}; "
            "use True or False for each action."
        )
    if (stuck := ~mask.any(axis=-1)).any():
        raise ModelError(
            f"Node {axes.node!r}: no action is allowed{axes.given(first_index(stuck))}; "
            "allow at least one in every situation."
        )
    return mask


def first_index(mask: Any) -> tuple[int, ...]:
    """Return the index of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def _numbers(axes: Axes, table: TableLike, *, names_allowed: bool = False) -> Array:
    axes.check_size()
    table = _by_label(table)
    if callable(table):
        values = _from_rows(axes, _call(axes, table), names_allowed)
    elif isinstance(table, Mapping) and axes.parents:
        values = _from_rows(axes, _look_up(axes, table), names_allowed)
    elif isinstance(table, Mapping) or _names(table, names_allowed):
        row = table[()] if isinstance(table, Mapping) and list(table) == [()] else table
        values = np.broadcast_to(_row(axes, (), row, names_allowed), axes.shape).copy()
    else:
        values = _array(axes, table, "the table")
    if values.shape != axes.shape:
        layout = [f"{p} ({n})" for p, n in zip(axes.parents, axes.situations, strict=True)]
        layout += [f"its own states ({len(axes.states)})"] if axes.states else []
        fix = f"use the axes {', '.join(layout)}" if layout else "give a single number"
        raise ModelError(
            f"Node {axes.node!r}: the table has shape {values.shape}, expected {axes.shape}; {fix}."
        )
    if not np.isfinite(values).all():
        index = first_index(~np.isfinite(values))
        hint = "" if axes.states else ", and allowed= to forbid an action"
        raise ModelError(
            f"Node {axes.node!r}: the table holds {values[index]}{axes.given(index)}; "
            f"use a finite number{hint}."
        )
    return values


def _by_label(table: Any) -> Any:
    """Turn a labelled pandas Series or DataFrame into a mapping, so that its labels count."""
    if not hasattr(table, "iloc") or all(
        type(axis).__name__ == "RangeIndex" for axis in table.axes
    ):
        return table
    return table.to_dict() if table.ndim == 1 else table.to_dict("index")


def _array(axes: Axes, values: object, what: str) -> Array:
    """Copy `values`, unless it is a read-only table already: repeated tables are held once."""
    if isinstance(values, np.ndarray):
        owner = values.base if isinstance(values.base, np.ndarray) else values
        if values.dtype == np.float64 and not (values.flags.writeable or owner.flags.writeable):
            return values
    try:
        array = np.asarray(values)
        if array.dtype.kind in "biufO":
            return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(
        f"Node {axes.node!r}: {what} is not a rectangular array of real numbers; "
        f"the whole table needs the shape {axes.shape}."
    )


def _names(row: object, several: bool) -> list[str]:
    """Return the state that `row` names or, with `several`, the states that it lists."""
    if isinstance(row, str):
        return [row]
    if several and isinstance(row, list | tuple | set | frozenset):
        return list(row) if all(isinstance(item, str) for item in row) else []
    return []


def _row(axes: Axes, index: tuple[int, ...], row: object, names_allowed: bool) -> Array:
    row = _by_label(row)
    if axes.states:
        if (
            names_allowed
            and isinstance(row, Collection)
            and not isinstance(row, np.ndarray)
            and not row
        ):
            row = {}
        if names := _names(row, names_allowed):
            row = dict.fromkeys(names, 1.0)
        if isinstance(row, Mapping):
            entries = [0.0] * len(axes.states)
            for state, entry in row.items():
                entries[state_index(axes.node, axes.states, state)] = entry
            row = entries
    values = _array(axes, row, f"the entry{axes.given(index)}")
    if values.shape != axes.shape[len(axes.parents) :]:
        fix = f"one entry for each of {listed(axes.states)}, or a state's name"
        raise ModelError(
            f"Node {axes.node!r}: the entry{axes.given(index)} is {row!r}; "
            f"give {fix if axes.states else 'a single number'}."
        )
    return values


def _from_rows(
    axes: Axes, rows: Iterator[tuple[tuple[int, ...], object]], names_allowed: bool
) -> Array:
    values = np.zeros(axes.shape)
    filled = np.zeros(axes.situations, dtype=bool)
    for index, row in rows:
        if filled[index]:
            raise ModelError(
                f"Node {axes.node!r}: the table has two entries{axes.given(index)}; keep one."
            )
        values[index] = _row(axes, index, row, names_allowed)
        filled[index] = True
    if not filled.all():
        raise ModelError(
            f"Node {axes.node!r}: the table has no entry{axes.given(first_index(~filled))}; "
            "add one."
        )
    return values


def _call(axes: Axes, function: Callable[..., Any]) -> Iterator[tuple[tuple[int, ...], object]]:
    try:
        inspect.signature(function).bind(*axes.parents)
    except TypeError:
        raise ModelError(
            f"Node {axes.node!r}: the table function must take one argument for each parent "
            f"({listed(axes.parents)}) and return that situation's entry."
        ) from None
    except ValueError:
        pass  # Built-in functions such as `int` have no signature to check.
    situations = itertools.product(*axes.parent_states)
    for index, states in zip(np.ndindex(axes.situations), situations, strict=True):
        try:
            row = function(*states)
        except Exception as error:
            raise ModelError(
                f"Node {axes.node!r}: the table function raised {error!r}{axes.given(index)}; "
                "it must return an entry for every situation, and gets state names as strings."
            ) from error
        if row is None:
            raise ModelError(
                f"Node {axes.node!r}: the table function returned None{axes.given(index)}; "
                "return an entry for every situation."
            )
        yield index, row


def _look_up(
    axes: Axes, table: Mapping[Any, Any], prefix: tuple[object, ...] = ()
) -> Iterator[tuple[tuple[int, ...], object]]:
    """Yield the rows of a mapping keyed by tuples of states, or nested parent by parent."""
    for key, row in table.items():
        situation = (*prefix, *key) if isinstance(key, tuple) else (*prefix, key)
        if len(situation) < len(axes.parents) and isinstance(row, Mapping):
            yield from _look_up(axes, row, situation)
        else:
            yield axes.index(situation), row
