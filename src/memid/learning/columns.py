"""Tables of data as users have them, matched to the states of nodes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from memid.errors import ModelError, listed, suggest
from memid.learning.support import warn
from memid.model.nodes import Array, Mask, Node

Codes: TypeAlias = NDArray[np.signedinteger[Any]]
"""Indices of states, or `MISSING`."""

MISSING = -1

_HEAVIEST = 1e200
"""Sums of larger weights could overflow."""
_TRUTH = {True: ("true", "yes", "1", "t", "y"), False: ("false", "no", "0", "f", "n")}
_READ_AS_GAPS = frozenset(["None", "NA", "N/A", "n/a", "null", "NULL", "nan", "NaN", "<NA>"])
"""Names of states that `pandas.read_csv` turns into missing values."""


@dataclass(frozen=True)
class Column:
    """A column's distinct values, and for each row the index of its value, or `MISSING`."""

    values: list[Any]
    indices: Codes


class Frame:
    """A pandas DataFrame or a mapping of columns, read without importing pandas.

    Parameters
    ----------
    data : DataFrame or mapping
    title : str
        What messages call the table.
    known : collection of str
        The names to expect. Headings match them whatever their case and surrounding spaces, and
        levels of a DataFrame's index that have one of them count as columns.
    """

    def __init__(self, data: Any, title: str, known: Set[str]) -> None:
        self.title = title
        self.labels: Any = None
        expected = list(known)
        matcher = _Matcher(expected)
        if is_data_frame(data):
            self.labels, items = data.index, list(data.items())
            taken = {None, *(matcher.match(heading) for heading, _ in items)}
            for level, heading in enumerate(data.index.names):
                if heading is not None and matcher.match(heading) not in taken:
                    items.append((heading, data.index.get_level_values(level)))
        elif isinstance(data, Mapping):
            items = list(data.items())
            self.labels = _common_index(title, data)
        else:
            fix = "pandas.read_csv(path)" if isinstance(data, str | os.PathLike) else "DataFrame()"
            raise ModelError(
                f"{title} must be a pandas DataFrame or a mapping from names to columns, not "
                f"{type(data).__name__}; make one with {fix}."
            )
        self.columns: dict[str, Column] = {}
        for heading, cells in items:
            name = str(heading) if (place := matcher.match(heading)) is None else expected[place]
            if name in self.columns:
                raise ModelError(f"{title} has two columns {name!r}; keep one.")
            if place is None and len(items) == 1 and (marks := set(name) & set(",;\t|")):
                raise ModelError(
                    f"{title} has the single column {name!r}; read the file again with "
                    f"sep={min(marks)!r}."
                )
            self.columns[name] = _factorize(f"{title}: column {heading!r}", cells)
        if not self.columns:
            raise ModelError(f"{title} has no columns; give it one for each observed node.")
        lengths = {len(column.indices): name for name, column in self.columns.items()}
        if len(lengths) > 1:
            sizes = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise ModelError(f"{title}: columns differ in length ({sizes}); fill gaps with None.")
        (self.size,) = lengths

    def row(self, position: int) -> str:
        """Name a row for a message: by its label in pandas, else by its position from 0."""
        label = position if self.labels is None else self.labels[[position]].tolist()[0]
        return f"row {label!r}"

    def filled(self) -> Mask:
        """Mark the rows that are not blank."""
        return np.asarray(np.any([c.indices != MISSING for c in self.columns.values()], axis=0))

    def check_columns(self, nodes: Mapping[str, Node], others: Sequence[str] = ()) -> None:
        """Check that each column is a node with states, or one of `others`. Drop unused blanks."""
        for name, column in list(self.columns.items()):
            if name in others:
                continue
            if name not in nodes and self.size and not column.values:
                del self.columns[name]
                continue
            if name not in nodes:
                choices = [*(node.name for node in nodes.values() if node.states), *others]
                raise ModelError(
                    f"{self.title} has the column {name!r}, which is no node of the model. Drop "
                    f"it, or {suggest(name, choices)}"
                )
            if not nodes[name].states:
                raise ModelError(
                    f"{self.title}: column {name!r} is a utility, and only probabilities are "
                    "learned; drop it."
                )

    def codes(self, node: Node) -> Codes:
        """Return the state in each row of a node's column."""
        column = self.columns[node.name]
        matcher = _Matcher(node.states)
        found = []
        for index, value in enumerate(column.values):
            if (code := matcher.match(value)) is None:
                row = self.row(int(np.argmax(column.indices == index)))
                raise ModelError(
                    f"{self.title}, column {node.name!r}, {row}: there is no state {value!r}; "
                    f"{suggest(value, node.states)}"
                )
            found.append(code)
        lost = [s for i, s in enumerate(node.states) if s in _READ_AS_GAPS and i not in found]
        if lost and (column.indices == MISSING).any():
            warn(
                f"{self.title}: column {node.name!r} has gaps and never the state {listed(lost)}, "
                "which pandas.read_csv reads as a gap unless you pass keep_default_na=False."
            )
        codes: Codes = np.array([*found, MISSING], dtype=np.int32)[column.indices]
        return codes

    def names(self, plate: str) -> list[str | None]:
        """Return the name of the object in each row. 7, 7.0 and "7" are one object."""
        column = self.columns[plate]
        names = [
            str(int(v)) if isinstance(v, float) and v.is_integer() else str(v).strip()
            for v in column.values
        ]
        return [None if index == MISSING else names[index] for index in column.indices.tolist()]

    def weights(self, weights: Any) -> Array:
        """Return each row's weight, given as numbers or as the name of a column to take out."""
        if weights is None:
            return np.ones(self.size)
        filled = self.filled()
        if not isinstance(weights, str):
            column = _factorize("weights", weights)
        elif weights in self.columns:
            column = self.columns.pop(weights)
        else:
            raise ModelError(
                f"{self.title} has no column {weights!r} of weights; "
                f"{suggest(weights, self.columns)}"
            )
        if len(column.indices) != self.size:
            raise ModelError(
                f"There are {len(column.indices)} weights for {self.size} rows; give one for each."
            )
        indexed = self.labels is not None and hasattr(weights, "iloc")
        if indexed and not weights.index.equals(self.labels):
            raise ModelError("The weights and the data have different indexes; align them first.")
        values = [*column.values, None]
        numbers: Array = np.array([_number(value) for value in values])[column.indices]
        numbers[~filled] = 0
        if (bad := ~(np.isfinite(numbers) & (numbers >= 0))).any():
            row = int(np.argmax(bad))
            raise ModelError(
                f"{self.title}, {self.row(row)}: the weight is {values[column.indices[row]]!r}; "
                "use a finite number of at least 0."
            )
        if numbers.max(initial=0) > _HEAVIEST:
            raise ModelError(f"{self.title} has weights above {_HEAVIEST:g}; scale them down.")
        return numbers


def is_data_frame(data: object) -> bool:
    return all(hasattr(data, name) for name in ("columns", "index", "items"))


def _common_index(title: str, columns: Mapping[Any, Any]) -> Any:
    """Return the index of the columns that are pandas Series. Rows are paired by position."""
    indexes = [(name, cells.index) for name, cells in columns.items() if hasattr(cells, "iloc")]
    for (first, index), (second, other) in itertools.pairwise(indexes):
        if not index.equals(other):
            raise ModelError(
                f"{title}: columns {first!r} and {second!r} have different indexes. Pass a "
                "DataFrame of them to pair rows by label, or lists to pair them by position."
            )
    return indexes[0][1] if indexes else None


class _Matcher:
    """Finds the name that a cell means. A number stands for a name, never for a position."""

    def __init__(self, states: Sequence[str]) -> None:
        self._exact = {state: code for code, state in enumerate(states)}
        self._loose: dict[object, list[int]] = {}
        for code, state in enumerate(states):
            for key in (state.strip().casefold(), _number(state)):
                self._loose.setdefault(key, []).append(code)

    def match(self, value: object) -> int | None:
        if str(value) in self._exact:
            return self._exact[str(value)]
        keys: Iterable[object] = (str(value).strip().casefold(), _number(value))
        if isinstance(value, bool | np.bool_):
            keys = _TRUTH[bool(value)]
        codes = {code for key in keys for code in self._loose.get(key, ())}
        return codes.pop() if len(codes) == 1 else None


class _Indexer(dict[object, int]):
    """Numbers the values that it is asked for from 1, as they first appear. Gaps are 0."""

    def __missing__(self, value: object) -> int:
        if _is_gap(value):
            return 0
        self[value] = len(self) + 1
        return self[value]

    def indices(self, values: list[Any]) -> Codes:
        """Return the position of each value among the keys, or `MISSING`."""
        try:
            numbers: Any = bytearray(map(self.__getitem__, values))  # Twice as fast, if they fit.
        except ValueError:
            numbers = list(map(self.__getitem__, values))
        indices: Codes = np.array(numbers, dtype=np.min_scalar_type(-len(self) - 1)) + MISSING
        return indices


def _factorize(what: str, cells: Any) -> Column:
    if (
        isinstance(cells, str | bytes | Mapping | Set)
        or not isinstance(cells, Iterable)
        or getattr(cells, "ndim", 1) != 1
    ):
        raise ModelError(
            f"{what} must be a list with one value for each row, not {type(cells).__name__}."
        )
    rows: Any = slice(None)
    indexer = _Indexer()
    try:
        if not hasattr(cells, "factorize"):
            values = cells.tolist() if isinstance(cells, np.ndarray) else list(cells)
        elif _holds_objects(cells):
            values = np.asarray(cells).tolist()  # pandas would hash each string afresh.
        else:
            rows, distinct = cells.factorize()
            values = [*distinct.tolist(), None]
        indices = indexer.indices(values)
    except TypeError as error:
        raise ModelError(f"{what} must hold one plain value in each row ({error}).") from None
    return Column(list(indexer), indices[rows])


def _holds_objects(series: Any) -> bool:
    return bool(series.dtype == object or getattr(series.dtype, "storage", None) == "python")


def _is_gap(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _number(value: Any) -> float:
    """Return a cell as a number, or else NaN, which equals nothing."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return float("nan")
