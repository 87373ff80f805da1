"""`read` and `write`, which choose a format by the file's extension."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from memid.errors import FormatError, MemidWarning, ModelError
from memid.formats import disk, order
from memid.model.diagram import InfluenceDiagram

_MODULES = {
    ".xdsl": "xdsl",
    ".bif": "bif",
    ".uai": "uai",
    ".limid": "limid",
    ".pomdp": "pomdp",
    ".dpomdp": "pomdp",
}


def read(
    path: str | os.PathLike[str],
    *,
    no_forgetting: bool | None = None,
    decision_order: Iterable[str] | None = None,
    horizon: int | None = None,
    discount: float | None = None,
) -> Any:
    """Read a model file, in the format that its extension names."""
    path = Path(path)
    with _about(path), np.errstate(all="ignore"):
        suffix = _suffix(path)
        module = importlib.import_module(f"memid.formats.{_MODULES[suffix]}")
        if _MODULES[suffix] == "pomdp":
            source = module.read(disk.load(path), team=suffix == ".dpomdp")
            result = _overridden(source.unroll(horizon, discount), no_forgetting, decision_order)
        elif horizon is not None or discount is not None:
            raise ModelError("horizon= and discount= apply only to .pomdp and .dpomdp files.")
        else:
            source = module.read(path if suffix == ".uai" else disk.load(path))
            result = source.build(no_forgetting, decision_order)
    for message in source.warnings:
        warnings.warn(f"{path}: {message}", MemidWarning, stacklevel=2)
    return result


def _suffix(path: Path) -> str:
    suffix = (path.with_suffix("") if disk.is_compressed(path) else path).suffix.lower()
    if suffix not in _MODULES:
        raise FormatError(f"The extension {suffix!r} names no format; use {', '.join(_MODULES)}.")
    return suffix


@contextmanager
def _about(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except FormatError as error:
        raise type(error)(f"{path}: {error}") from None


def _overridden(
    diagram: InfluenceDiagram, no_forgetting: bool | None, decision_order: Iterable[str] | None
) -> InfluenceDiagram:
    """Apply the two options to a diagram whose file settles both."""
    if no_forgetting is None and decision_order is None:
        return diagram
    result = InfluenceDiagram(
        no_forgetting=diagram.no_forgetting if no_forgetting is None else no_forgetting
    )
    arcs = {node.name: node.parents for node in diagram.nodes}
    decisions = [node.name for node in diagram.nodes if node.kind == "decision"]
    if decision_order is not None:
        decisions = order.checked_order(arcs, decisions, decision_order)
    for name in order.node_sequence(arcs, decisions):
        if diagram[name].kind == "memory" and result.no_forgetting:
            raise ModelError(f"Node {name!r} is a memory node; leave out no_forgetting=True.")
        result._insert(diagram[name])
    for group in diagram.groups:
        result.share(group)
    for rows in diagram.shared_rows:
        result.share_rows(rows)
    return result
